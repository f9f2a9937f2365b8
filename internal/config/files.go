package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

const (
	maxFileSize = 1 << 20
	maxKeys     = 1000 // in one file
)

func (l *loading) readFiles() error {
	main := l.mainFile()
	files, err := dropIns(main.text + ".d")
	if err != nil {
		return err
	}
	// Lstat, so that a broken link is an error and not an absent file.
	if _, err := os.Lstat(main.text); !errors.Is(err, fs.ErrNotExist) {
		files = slices.Insert(files, 0, main.text)
	} else if main.origin != "" && len(files) == 0 {
		return health.Problemf("create the file or correct the path", "%s: %s does not exist", main.origin, main.text)
	} else if misnamed := strings.TrimSuffix(main.text, ".yaml") + ".yml"; exists(misnamed) {
		l.warnf("%s is not read. Rename it to %s", misnamed, filepath.Base(main.text))
	}
	for _, path := range files {
		if err := l.readFile(path); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func configVariables() []string { return []string{"SKERRY_CONFIG_FILE", "K3S_CONFIG_FILE"} }

// mainFile returns the config file's path, with no origin if it is the default.
// As in k3s, the variable beats the flag.
func (l *loading) mainFile() value {
	d := configSetting()
	flagged := split(d, l.given[d.name].values)
	for _, variable := range configVariables() {
		if path := strings.TrimSpace(l.getenv(variable)); path != "" {
			if len(flagged) > 0 && flagged[0].text != path {
				l.warnf("--config is ignored, because %s names %s", variable, path)
			}
			return value{path, variable}
		}
	}
	if len(flagged) > 0 {
		return flagged[0]
	}
	return value{text: l.defaultFile}
}

// dropIns lists a folder's YAML files by name, without editors' hidden files.
func dropIns(dir string) (files []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, health.Problemf("run as root, and check that it is a folder", "%w", err)
	}
	for _, entry := range entries {
		extension := strings.ToLower(filepath.Ext(entry.Name()))
		if (extension == ".yaml" || extension == ".yml") && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files, nil
}

func (l *loading) readFile(path string) error {
	text, err := textfile.Read(path, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return health.Problemf("restore its target or remove it", "%s is a broken link", path)
	} else if err != nil {
		return err
	}
	documents, err := textfile.YAML(path, text)
	if err != nil {
		return err
	}
	f := configFile{loading: l, path: path, setAt: map[string]int{}}
	keys := 0
	for _, root := range documents {
		if root.Kind != yaml.MappingNode {
			return health.Problemf(`write one "key: value" a line, with a space after the colon`, "%s: not a map of settings", f.at(root))
		}
		if keys += len(root.Content) / 2; keys > maxKeys {
			return health.Problemf("check that it is the right file", "%s has more than %d keys", path, maxKeys)
		}
		for pair := range slices.Chunk(root.Content, 2) {
			if err := f.readEntry(pair[0], pair[1]); err != nil {
				return err
			}
		}
	}
	return nil
}

// configFile reads one file's entries over those of the files before it.
type configFile struct {
	*loading
	path  string
	setAt map[string]int // the line of each setting seen so far
}

func (f configFile) at(node *yaml.Node) string { return fmt.Sprintf("%s:%d", f.path, node.Line) }

func (f configFile) readEntry(key, node *yaml.Node) error {
	if key.ShortTag() == "!!merge" {
		return health.Problemf("write the settings out, or share them in a drop-in file", "%s: << is not supported", f.at(key))
	}
	name, appends := strings.CutSuffix(unalias(key).Value, "+")
	d, found := f.lookup(name, key)
	if !found {
		return nil
	}
	values, err := f.values(d, node)
	if err != nil {
		return err
	}
	earlier := f.inFiles[name]
	switch line, twice := f.setAt[name]; {
	case appends && !d.into.shape.repeats():
		return health.Problemf("remove the +", "%s: %s takes one value, so nothing can be appended", f.at(key), name)
	case appends:
		f.inFiles[name] = append(earlier, values...)
	case twice && !slices.EqualFunc(earlier, values, func(a, b value) bool { return a.text == b.text }):
		fix := "remove one of them"
		if d.into.shape.repeats() {
			fix = "merge them, or write " + name + "+ to append"
		}
		return health.Problemf(fix, "%s: %s is already set on line %d", f.at(key), name, line)
	case isNull(unalias(node)):
		delete(f.inFiles, name)
	default:
		f.inFiles[name] = values
	}
	f.setAt[name] = key.Line
	return nil
}

// lookup finds the setting for a key, or warns that the key is skipped.
func (f configFile) lookup(name string, key *yaml.Node) (setting, bool) {
	i := slices.IndexFunc(f.known, func(d setting) bool { return d.name == name })
	switch {
	case name == configSetting().name:
		f.warnf("%s: config is ignored: a file cannot name another. Put further files in the .d folder", f.at(key))
	case i < 0:
		names := make([]string, len(f.known))
		for i, d := range f.known {
			names[i] = d.name
		}
		// What follows a stray = or : is a value, and may be secret.
		if end := strings.IndexAny(name, "=:"); end >= 0 {
			name = name[:end+1]
		}
		f.warnf("%s: unknown key %.60q is ignored%s", f.at(key), name, suggest(name, names, ""))
	case !f.known[i].appliesTo(f.role):
		f.warnf("%s: %s is ignored: only a server takes it", f.at(key), name)
	default:
		return f.known[i], true
	}
	return setting{}, false
}

// values returns scalars as they are written, so that YAML's idea of their
// type never changes 0640, 1.10 or "no".
func (f configFile) values(d setting, node *yaml.Node) (values []value, err error) {
	items := []*yaml.Node{node}
	if unalias(node).Kind == yaml.SequenceNode {
		items = unalias(node).Content
	}
	if len(items) > 1 && !d.into.shape.repeats() {
		return nil, health.Problemf("keep one", "%s: %s takes one value, not a list", f.at(node), d.name)
	}
	for _, item := range items {
		switch scalar := unalias(item); {
		case scalar.Kind != yaml.ScalarNode:
			fix := fmt.Sprintf(`write "%s: <%s>", and check the indentation below it`, d.name, d.into.placeholder)
			if d.into.shape.repeats() {
				fix = fmt.Sprintf(`write each item as "- <%s>", in quotes if it holds a colon and a space`, d.into.placeholder)
			}
			return nil, health.Problemf(fix, "%s: %s holds a map or a nested list", f.at(item), d.name)
		case !strings.HasPrefix(scalar.ShortTag(), "!!"):
			return nil, health.Problemf("put the value in quotes", "%s: the value of %s starts with !, which YAML takes for a tag", f.at(item), d.name)
		case !isNull(scalar):
			values = append(values, value{scalar.Value, f.at(item)})
		}
	}
	return values, nil
}

func unalias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }
