package cri

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

func TestConfigKeepsPathsAsTextAndTakesATemplate(t *testing.T) {
	dir := t.TempDir()
	path, template := filepath.Join(dir, "config.toml"), filepath.Join(dir, "config-v3.toml.tmpl")
	c := Config{Root: "/a \"b\"\n\\ <é>", CNIBinDirs: []string{"/bin"}}
	if err := os.WriteFile(template, []byte("\ufeff{{ template \"base\" . }}\r\n[extra]\r\nkey = 1\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := c.Write(path); err != nil {
		t.Fatal(err)
	}
	var got struct {
		Root  string
		Extra struct{ Key int }
	}
	text, _ := os.ReadFile(path)
	if err := toml.Unmarshal(text, &got); err != nil || got.Root != c.Root || got.Extra.Key != 1 {
		t.Errorf("got %+v and %v", got, err)
	}

	if err := os.WriteFile(template, []byte("\n{{ .Nothing }}"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := c.Write(path); err == nil || !strings.Contains(err.Error(), template) {
		t.Errorf("a broken template gave %v", err)
	}
}
