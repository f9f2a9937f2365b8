package textfile

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"

	"skerry/internal/health"
)

const (
	maxDepth = 100
	maxNodes = 1_000_000 // in one file, with aliases expanded
)

// YAML parses text from Read or Clean and returns the root node of each
// document that is not empty. Aliases stay in the tree, and are safe to follow.
// Errors start with "path:line:" and never quote the text, which may be secret.
func YAML(path string, data []byte) ([]*yaml.Node, error) {
	roots, err := parse(data)
	if err != nil {
		data = untabIdleLines(data)
		roots, err = parse(data)
	}
	if err != nil {
		return nil, explainSyntax(path, data, err)
	}
	budget := maxNodes
	for _, root := range roots {
		if err := checkSize(path, root, 1, &budget); err != nil {
			return nil, err
		}
	}
	return roots, nil
}

func parse(data []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		for _, root := range document.Content {
			if root.Kind != yaml.ScalarNode || root.ShortTag() != "!!null" {
				roots = append(roots, root)
			}
		}
	}
}

// untabIdleLines removes the indentation of blank and comment lines if it has
// a tab, which YAML allows there and the parser does not.
func untabIdleLines(data []byte) []byte {
	return regexp.MustCompile(`(?m)^ *\t[ \t]*(#|$)`).ReplaceAll(data, []byte("$1"))
}

func checkSize(path string, node *yaml.Node, depth int, budget *int) error {
	*budget--
	switch {
	case depth > maxDepth:
		return health.Problemf("flatten it, and check that no alias refers to itself",
			"%s:%d: nested more than %d levels deep", path, node.Line, maxDepth)
	case *budget < 0:
		return health.Problemf("use fewer aliases, or split the file",
			"%s:%d: the file expands to more than %d values", path, node.Line, maxNodes)
	case node.Kind == yaml.AliasNode:
		return checkSize(path, node.Alias, depth, budget)
	}
	for _, child := range node.Content {
		if err := checkSize(path, child, depth+1, budget); err != nil {
			return err
		}
	}
	return nil
}

func explainSyntax(path string, data []byte, err error) error {
	// The parser's own line is often where the enclosing block starts. The
	// mistake is on the first line that is enough to cause the same error.
	lines := slices.Collect(bytes.Lines(data))
	index := sort.Search(len(lines)-1, func(i int) bool {
		_, partial := parse(bytes.Join(lines[:i+1], nil))
		return partial != nil && syntaxCause(partial) == syntaxCause(err)
	})
	line := string(lines[index])
	margin := line[:len(line)-len(strings.TrimLeft(line, " \t-"))]

	cause := syntaxCause(err)
	fix := `write "key: value", line up the keys of one level, and quote values that hold punctuation`
	switch {
	case strings.Contains(margin, "\t"):
		cause, fix = "the line is indented with a tab", "indent with spaces"
	case strings.HasPrefix(line, "```"):
		cause, fix = "found a Markdown code fence", "delete the lines that start with ```"
	case strings.Contains(cause, "unknown anchor"):
		cause, fix = "a value that starts with * names no anchor", "put the value in quotes"
	case strings.Contains(cause, "end of stream"):
		cause, fix = "a quote is never closed", "add the closing quote"
	case strings.Contains(cause, "escape"):
		fix = "put a value that holds a backslash in single quotes"
	case strings.Contains(cause, "control characters"):
		fix = fixUTF8
	case strings.Contains(cause, "max depth"):
		cause, fix = "nested too deeply", "flatten it"
	case strings.Contains(cause, "expected ',' or"):
		fix = "close the bracket, or put the value in quotes"
	}
	return health.Problemf(fix, "%s:%d: invalid YAML: %s", path, index+1, cause)
}

func syntaxCause(err error) string {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasPrefix(cause, "line ") {
		_, cause, _ = strings.Cut(cause, ": ")
	}
	return cause
}
