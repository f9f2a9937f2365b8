package textfile

import (
	"bytes"
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"

	"skerry/internal/health"
)

// The limits of one YAML file.
const (
	maxDepth       = 100
	maxFileEntries = 500_000
	// A document has room for the largest object that etcd takes.
	maxDocumentEntries = 100_000
	maxDocumentBytes   = 8 << 20
	// What aliases may add.
	maxAliasValues = 100_000
	maxAliasBytes  = 8 << 20
)

// checkSize comes before any parsing, so that a refusal is quick.
func checkSize(path string, data []byte) error {
	for above, text := range split(data) {
		if line := linePast(maxDocumentEntries, text); line > 0 {
			return tooManyEntries(path, above+line, "document", maxDocumentEntries)
		}
		if len(text) > maxDocumentBytes {
			return health.Problemf("put --- between objects, and keep large data in an image or a volume", "%s:%d: the document is larger than %d MiB", path, above+1, maxDocumentBytes>>20)
		}
	}
	if line := linePast(maxFileEntries, data); line > 0 {
		return tooManyEntries(path, line, "file", maxFileEntries)
	}
	return nil
}

func tooManyEntries(path string, line int, what string, limit int) error {
	return health.Problemf("split it, and write long texts as | blocks", "%s:%d: the %s has more than %d entries", path, line, what, limit)
}

// linePast returns the line on which a text passes a number of keys, items and
// comments, or 0. It goes by punctuation, since the parser takes hundreds of
// bytes for each, and cannot be stopped.
func linePast(limit int, data []byte) int {
	entries, number, blockIndent := 0, 0, -1
	for line := range bytes.Lines(data) {
		number++
		body := bytes.TrimSpace(line)
		indent := len(line) - len(bytes.TrimLeft(line, " -"))
		if len(body) == 0 || blockIndent >= 0 && len(line)-len(bytes.TrimLeft(line, " ")) > blockIndent {
			continue
		}
		if blockIndent = -1; opensBlock(body) {
			blockIndent = indent
		}
		if entries += 1 + inlineEntries(body); entries > limit {
			return number
		}
	}
	return 0
}

func opensBlock(line []byte) bool {
	line = bytes.TrimRight(line, "+-123456789")
	comment := bytes.HasPrefix(line, []byte("#")) || bytes.Contains(line, []byte(" #")) || bytes.Contains(line, []byte("\t#"))
	return !comment && (bytes.HasSuffix(line, []byte(" |")) || bytes.HasSuffix(line, []byte(" >")))
}

// inlineEntries counts what a line has beyond its first entry, outside double quotes.
func inlineEntries(line []byte) (n int) {
	quoted, unsure := false, false
	for i := 0; i < len(line)-1; i++ {
		switch c := line[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted && !unsure && startsValue(line[:i])
		case !quoted && c == '\'': // a double quote after it may be text
			unsure = true
		case !quoted && (c == ',' || c == '[' || c == '{' || i > 0 && c == '-' && line[i+1] == ' '):
			n++
		}
	}
	return n
}

// startsValue reports whether a quote after this text opens a value, and is no part of a plain one.
func startsValue(before []byte) bool {
	text := bytes.TrimRight(before, " \t")
	if len(bytes.TrimRight(text, "- ")) == 0 {
		return true
	}
	last := text[len(text)-1]
	return strings.IndexByte(",[{", last) >= 0 || last == ':' && (len(text) < len(before) || bytes.HasSuffix(text, []byte(`":`)))
}

// expansion is what a file's aliases have added so far.
type expansion struct {
	path          string
	values, bytes int
}

// check walks a node, which was reached through alias unless that is nil.
func (e *expansion) check(node *yaml.Node, depth int, alias *yaml.Node) error {
	if alias != nil {
		e.values, e.bytes = e.values+1, e.bytes+len(node.Value)
	}
	switch {
	case depth > maxDepth:
		return health.Problemf("flatten it, and check that no alias refers to itself",
			"%s:%d: nested more than %d levels deep", e.path, node.Line, maxDepth)
	case e.values > maxAliasValues, e.bytes > maxAliasBytes:
		return health.Problemf("use fewer aliases, or split the file",
			"%s:%d: with its aliases, the file expands to more than %d further values or %d MiB", e.path, alias.Line, maxAliasValues, maxAliasBytes>>20)
	case node.Kind == yaml.AliasNode:
		return e.check(node.Alias, depth, cmp.Or(alias, node))
	}
	for _, child := range node.Content {
		if err := e.check(child, depth+1, alias); err != nil {
			return err
		}
	}
	return nil
}
