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

// maxObjects keeps the list of a file's objects within one ConfigMap.
const maxObjects = 5000

// Parse reads the objects in a file's cleaned text. A List gives its items.
func Parse(path string, text []byte) (objects []Object, err error) {
	if err := Each(path, text, func(o Object) { objects = append(objects, o) }); err != nil {
		return nil, err
	}
	return objects, nil
}

// Each is Parse that holds one document at a time. An error may follow some objects.
func Each(path string, text []byte, visit func(Object)) error {
	count := 0
	for document, err := range textfile.Documents(path, text) {
		if err != nil {
			return err
		}
		place := fmt.Sprintf("%s:%d", path, document.Root.Line)
		if document.Root.Kind != yaml.MappingNode {
			return health.Problemf("start each object with apiVersion and kind, and put --- between objects", "%s: this is not a Kubernetes object", place)
		}
		*document.Root = yaml.Node{} // makes room for the next parser's tree
		objects, err := parseDocument(place, document.Text)
		if err != nil {
			return err
		}
		if count += len(objects); count > maxObjects {
			return health.Problemf("split the file", "%s: the file has more than %d objects", place, maxObjects)
		}
		for _, o := range objects {
			visit(o)
		}
	}
	return nil
}

func parseDocument(place string, source []byte) ([]Object, error) {
	// Kubernetes' own reader decides what yes, 0644 and the like mean.
	text, err := kubeyaml.YAMLToJSONStrict(source)
	if err != nil { // it is stricter about tabs
		text, err = kubeyaml.YAMLToJSONStrict(textfile.Mend(source))
	}
	if err != nil {
		// The parser's own words may quote a secret.
		return nil, health.Problemf("give each key once, and put --- between objects", "%s: the object repeats a key, or has one that cannot be read", place)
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
