package textfile

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func outline(nodes []*yaml.Node) (parts []any) {
	for _, n := range nodes {
		parts = append(parts, n.Kind, n.Line, n.Value, outline(n.Content))
	}
	return parts
}

func TestDocumentsAreThoseOfTheWholeFile(t *testing.T) {
	lines := []string{"---", "---", "--- # next", "---\t", "--- [a]", "--- |", "...", "%YAML 1.1", "%TAG ! a:", "# note", "", "a: 1", "b: |+", "  ---", "---c: d"}
	random, compared := rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		var text strings.Builder
		for range random.IntN(7) {
			text.WriteString(lines[random.IntN(len(lines))] + "\n")
		}
		want, err := parse([]byte(text.String()))
		// No file of ours is a bare text, which could go on through a directive.
		if err != nil || len(want) == 0 || slices.ContainsFunc(want, func(n *yaml.Node) bool { return strings.Contains(n.Value, "%") }) {
			continue
		}
		compared++
		if got, err := YAML("f", []byte(text.String())); err != nil || !reflect.DeepEqual(outline(got), outline(want)) {
			t.Fatalf("got %v, %v; want %v, from %q", outline(got), err, outline(want), text.String())
		}
	}
	if compared < 500 {
		t.Errorf("only %d texts were valid", compared)
	}
}
