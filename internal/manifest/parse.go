// Package manifest finds and reads the files of Kubernetes objects that people write.
package manifest

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubeyaml "sigs.k8s.io/yaml"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

// Object is one from a file.
type Object struct {
	*unstructured.Unstructured
	// Place is its path:line.
	Place string
}

// Parse reads the objects in a file's cleaned text. A List gives its items.
func Parse(path string, text []byte) (objects []Object, err error) {
	roots, err := textfile.YAML(path, text)
	if err != nil {
		return nil, err
	}
	for _, root := range roots {
		found, err := parseDocument(path, root)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

func parseDocument(path string, root *yaml.Node) ([]Object, error) {
	place := fmt.Sprintf("%s:%d", path, root.Line)
	if root.Kind != yaml.MappingNode {
		return nil, health.Problemf("start each object with apiVersion and kind, and put --- between objects", "%s: this is not a Kubernetes object", place)
	}
	// Kubernetes' own reader decides what yes, 0644 and the like mean.
	simplify(root)
	text, err := yaml.Marshal(root)
	if err == nil {
		text, err = kubeyaml.YAMLToJSONStrict(text)
	}
	if err != nil {
		// The parser's own words may quote a secret.
		return nil, health.Problemf("give each key once, put --- between objects, and use an anchor only in its own object", "%s: the object repeats a key, or has one that cannot be read", place)
	}
	whole := &unstructured.Unstructured{}
	if whole.UnmarshalJSON(text) != nil || whole.GetAPIVersion() == "" {
		return nil, health.Problemf("give it both", "%s: the object lacks apiVersion or kind", place)
	}
	objects := []Object{{whole, place}}
	if strings.HasSuffix(whole.GetKind(), "List") && whole.GetName() == "" {
		objects = nil
		items, listed := whole.Object["items"].([]any)
		if !listed {
			return nil, health.Problemf("start each with a dash under items, or write items: []", "%s: the %s lacks items", place, whole.GetKind())
		}
		for i, item := range items {
			content, _ := item.(map[string]any)
			objects = append(objects, Object{&unstructured.Unstructured{Object: content}, fmt.Sprintf("%s, item %d", place, i+1)})
		}
	}
	for _, o := range objects {
		if o.GetAPIVersion() == "" || o.GetKind() == "" || o.GetName() == "" {
			return nil, health.Problemf("give it all three, as text", "%s: the object lacks apiVersion, kind or metadata.name", o.Place)
		}
	}
	return objects, nil
}

// simplify replaces the forms whose meaning yaml.Marshal does not keep.
func simplify(node *yaml.Node) {
	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	switch {
	case node.Kind != yaml.ScalarNode:
	case node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0, strings.Contains(node.Value, "\n"):
		node.Style = node.Style&yaml.TaggedStyle | yaml.DoubleQuotedStyle
	case node.ShortTag() == "!!null":
		node.Value = "null"
	}
	for _, child := range node.Content {
		simplify(child)
	}
}
