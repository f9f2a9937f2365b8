package scripts

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^```.*?^```")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	link        = regexp.MustCompile(`\]\(([^):]+)\)`) // one with a colon leads to the web
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

// Packages carry the manual without the source, so no link may lead out of it.
func TestManualLinks(t *testing.T) {
	repository := os.DirFS("..")
	targets := map[string]bool{"LICENSE": true, "THIRD_PARTY_NOTICES.md": true, "docs/performance.svg": true}
	pages := map[string]string{}
	for _, pattern := range []string{"README.md", "docs/*.md", "docs/guides/*.md"} {
		names, err := fs.Glob(repository, pattern)
		if len(names) == 0 {
			t.Fatalf("there is no %s: %v", pattern, err)
		}
		for _, name := range names {
			text, err := fs.ReadFile(repository, name)
			if err != nil {
				t.Fatal(err)
			}
			pages[name], targets[name] = codeBlock.ReplaceAllString(string(text), ""), true
			for _, title := range heading.FindAllStringSubmatch(pages[name], -1) {
				anchor := notInAnchor.ReplaceAllString(strings.ToLower(title[1]), "")
				targets[name+"#"+strings.ReplaceAll(anchor, " ", "-")] = true
			}
		}
	}
	for name, text := range pages {
		for _, found := range link.FindAllStringSubmatch(text, -1) {
			target := path.Join(path.Dir(name), found[1])
			if strings.HasPrefix(found[1], "#") {
				target = name + found[1]
			}
			if !targets[target] {
				t.Errorf("%s links to %s, which is not in the manual", name, found[1])
			}
		}
	}
}
