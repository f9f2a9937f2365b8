package manifest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	kubeyaml "sigs.k8s.io/yaml"

	"skerry/internal/textfile"
)

const head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"

var parseCases = []struct{ name, text, want string }{
	{"only a comment", "# none\n", "[]"},
	{"documents", "---\n" + head + "---\n---\n# next\n" + head + "...\n", "[a@f:2 a@f:8]"},
	{"JSON with tabs", "{\n\t\"apiVersion\": \"v1\", \"kind\": \"Pod\",\n\t\"metadata\": {\"name\": \"a\"}\n}", "[a@f:1]"},
	{"a list", "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: b}}\n", "[b@f:1, item 1]"},
	{"an empty list", "apiVersion: v1\nkind: List\nitems: []\n", "[]"},
	{"a kind that only sounds like a list", "apiVersion: a/v1\nkind: AllowList\nmetadata: {name: a}\n", "[a@f:1]"},
	{"a list cut short", "apiVersion: v1\nkind: List\n", "f:1: the List lacks items"},
	{"a list with no dashes", "apiVersion: v1\nkind: List\nitems:\n  kind: Pod\n", "f:1: the List lacks items"},
	{"a bad item", "apiVersion: v1\nkind: List\nitems: [3]\n", "f:1, item 1: the object lacks"},
	{"no separator", head + head, "f:1: the object repeats a key"},
	{"no kind", head + "---\napiVersion: v1\n", "f:5: the object lacks apiVersion or kind"},
	{"a number for a name", "apiVersion: v1\nkind: Pod\nmetadata: {name: 1}\n", "f:1: the object lacks apiVersion, kind or metadata.name"},
	{"prose", "hello\n", "f:1: this is not a Kubernetes object"},
	{"tabs before comments", head + "# a\n\t# b\n", "[a@f:1]"},
	{"a directive", head + "...\n%YAML 1.1\n---\n" + head, "[a@f:1 a@f:7]"},
	{"an anchor of another object", head + "a: &a 1\n---\n" + head + "a: *a\n", "f:9: invalid YAML"},
	{"a tab", head + "data:\n\ta: b\n", "f:5: invalid YAML"},
}

func TestParse(t *testing.T) {
	for _, c := range parseCases {
		objects, err := Parse("f", []byte(c.text))
		var found []string
		for _, o := range objects {
			found = append(found, o.GetName()+"@"+o.Place)
		}
		got := fmt.Sprint(found)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestValuesMeanWhatTheyDoToKubectl(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	scalar := func() string {
		return pick("yes", "'yes'", "No", "0644", "1e3", "~", "", "2020-01-02", "2020-01-02T03:04:05Z", "1:30", "a:1", "http://a/b",
			`" a\n"`, "'it''s'", "é😀", "!!str 1", "!!binary aGk=", "9007199254740993", "*x", "a\n\n    b", "'a\n\n     b '")
	}
	compared := 0
	for range 2000 {
		text := head + "base: &x {k: v}\ndata:\n"
		for key := range 3 {
			text += pick("", "", "# comment\n", "\n") + fmt.Sprintf("  k%d: ", key)
			switch random.IntN(3) {
			case 0:
				text += scalar() + pick("\n", " # comment\n")
			case 1:
				text += fmt.Sprintf("{a: %s, b: [%s], %s}\n", scalar(), scalar(), pick("", "c", "<<: *x"))
			default:
				text += pick("|", ">") + pick("", "-", "+", "2") + pick("\n", " # comment\n")
				for range random.IntN(5) {
					text += pick("", "    text", "      deeper", "    # no comment", "    end ", "    \ttab") + "\n"
				}
			}
		}
		want, err := kubeyaml.YAMLToJSONStrict([]byte(text))
		if err != nil {
			continue
		}
		objects, err := Parse("f", []byte(text))
		if err != nil {
			t.Fatalf("%v, in\n%s", err, text)
		}
		if got, _ := json.Marshal(objects[0].Object); string(got) != string(want) {
			t.Fatalf("got  %s\nwant %s, from\n%s", got, want, text)
		}
		compared++
	}
	if compared < 500 {
		t.Errorf("only %d texts were valid", compared)
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range parseCases {
		f.Add([]byte(c.text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := textfile.Clean(data)
		if err != nil {
			return
		}
		objects, err := Parse("f", text)
		if err != nil && (objects != nil || !strings.HasPrefix(err.Error(), "f:")) {
			t.Fatalf("got %v and %v, want only an error with a line", objects, err)
		}
		for _, o := range objects {
			if o.GetName() == "" || o.GetKind() == "" || !reflect.DeepEqual(o.DeepCopy(), o.Unstructured) {
				t.Fatalf("%v cannot be applied", o)
			}
		}
	})
}
