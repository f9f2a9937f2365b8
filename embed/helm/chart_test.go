package helm

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"skerry/internal/helmjob"
)

type tree = map[string]any

func TestMergeValues(t *testing.T) {
	for name, c := range map[string]struct {
		values    []string
		set, want tree
	}{
		"empty layers":    {[]string{"", "# none\n"}, nil, tree{}},
		"maps merge":      {[]string{"m: {a: u, b: u}", "m: {b: v}"}, tree{"m.c": "w"}, tree{"m": tree{"a": "u", "b": "v", "c": "w"}}},
		"lists replace":   {[]string{"l: [a, b]", "l: [c]"}, nil, tree{"l": []any{"c"}}},
		"null stays":      {[]string{"a: u", "a: null"}, tree{"b": "null"}, tree{"a": nil, "b": nil}},
		"Windows text":    {[]string{"\ufeffa: u\r\nb: v\r\n"}, nil, tree{"a": "u", "b": "v"}},
		"set texts":       {nil, tree{"a": "u,v=w", "b": "007", "c": "True", "d": `u\,v`, "e": ""}, tree{"a": "u,v=w", "b": "007", "c": true, "d": "u,v", "e": ""}},
		"set numbers":     {nil, tree{"a": 1e7, "b": 0.5}, tree{"a": int64(10000000), "b": 0.5}},
		"set lists":       {nil, tree{"a": "{u,v}", "b[0].c": "w"}, tree{"a": []any{"u", "v"}, "b": []any{tree{"c": "w"}}}},
		"set dotted name": {nil, tree{`a.b\.c/d`: "u"}, tree{"a": tree{"b.c/d": "u"}}},
	} {
		if got, err := mergeValues(helmjob.Job{Values: c.values, Set: c.set}); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %#v, %v, want %#v", name, got, err, c.want)
		}
	}
}

func TestBadValuesAreNamedAndNotQuoted(t *testing.T) {
	for _, text := range []string{"hunter2", "a: 'hunter2", "a: *hunter2", "- hunter2"} {
		_, err := mergeValues(helmjob.Job{Values: []string{"", text}})
		if err == nil || !strings.Contains(err.Error(), "values #2") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestTheLastLayerWins(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		job, want := helmjob.Job{Set: tree{}}, tree{}
		for layer := range 5 {
			key, value := fmt.Sprint("k", random.IntN(4)), fmt.Sprint("v", layer)
			if want[key] = value; layer == 4 {
				job.Set["m."+key] = value
			} else {
				job.Values = append(job.Values, fmt.Sprintf("m: {%s: %s}", key, value))
			}
		}
		if got, err := mergeValues(job); err != nil || !reflect.DeepEqual(got, tree{"m": want}) {
			t.Fatalf("%+v: got %v, %v, want %v", job, got, err, want)
		}
	}
}
