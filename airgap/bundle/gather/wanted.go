package gather

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

const maxList = 1 << 20

func (g *gatherer) wantNamedImages(context.Context) error {
	for _, name := range g.Images {
		if _, err := os.Stat(name); err == nil && strings.Contains(name, ".tar") {
			return health.Problemf("use --image-archive", "--image takes a name, and %s is a file", name)
		}
		if err := g.want(name, "--image"); err != nil {
			return err
		}
	}
	for _, list := range g.ImageLists {
		text, err := textfile.Read(list, maxList)
		if err != nil {
			return err
		}
		for i, line := range strings.Split(string(text), "\n") {
			name, _, _ := strings.Cut(line, "#")
			if err := g.want(name, fmt.Sprintf("%s:%d", list, i+1)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *gatherer) want(text, place string) error {
	if text = strings.TrimSpace(text); text == "" || g.skips(text) {
		return nil
	}
	name, err := reference.ParseDockerRef(text)
	if err != nil {
		return health.Problemf("correct it, or leave it out with --skip-image", "%s: %q is not an image name: %w", place, text, err)
	}
	if g.wanted[name.String()] == "" {
		g.wanted[name.String()] = place
	}
	return nil
}

// skips matches a name as it is written, in full, and in short.
func (g *gatherer) skips(text string) bool {
	spellings := []string{text}
	if name, err := reference.ParseDockerRef(text); err == nil {
		spellings = append(spellings, name.String(), reference.FamiliarString(name), name.Name(), reference.FamiliarName(name))
	}
	return slices.ContainsFunc(g.SkipImages, func(pattern string) bool {
		matcher, err := regexp.Compile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
		return err == nil && slices.ContainsFunc(spellings, matcher.MatchString)
	})
}

func (g *gatherer) wantImagesOf(object map[string]any, place string) error {
	for _, name := range imagesOf(object) {
		if err := g.want(name, place); err != nil {
			return err
		}
	}
	return nil
}

// imagesOf finds the images of containers and image volumes at any depth. In a
// custom resource, any other field named image counts if it has a tag or digest.
func imagesOf(object map[string]any) (names []string) {
	var walk func(value any, parent string, custom bool)
	walk = func(value any, parent string, custom bool) {
		switch value := value.(type) {
		case []any:
			for _, item := range value {
				walk(item, parent, custom)
			}
		case map[string]any:
			if value["kind"] == "CustomResourceDefinition" {
				return // its examples and defaults run nothing
			}
			if apiVersion, has := value["apiVersion"].(string); has {
				custom = isCustom(apiVersion)
			}
			switch image := value["image"].(type) {
			case string:
				if parent == "containers" || parent == "initContainers" || parent == "ephemeralContainers" || custom && isVersioned(image) {
					names = append(names, image)
				}
			case map[string]any:
				if name, is := image["reference"].(string); is && parent == "volumes" {
					names = append(names, name)
				}
			}
			for _, key := range slices.Sorted(maps.Keys(value)) {
				if key != "metadata" && key != "status" && key != "set" { // a HelmChart's set is judged by what it renders
					walk(value[key], key, custom)
				}
			}
		}
	}
	walk(object, "", false)
	return names
}

func isCustom(apiVersion string) bool {
	group, _, grouped := strings.Cut(apiVersion, "/")
	return grouped && strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io")
}

func isVersioned(text string) bool {
	name, err := reference.ParseNormalizedNamed(text)
	return err == nil && !reference.IsNameOnly(name)
}
