package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"skerry/internal/health"
)

// YAML parses text from Read or Clean and returns the root node of each
// document that is not empty. Aliases stay in the tree, and are safe to follow.
// Errors start with "path:line:" and never quote the text, which may be secret.
func YAML(path string, data []byte) (roots []*yaml.Node, err error) {
	// All are held at once, so together they get the room of one.
	if line := linePast(maxDocumentEntries, data); line > 0 {
		return nil, tooManyEntries(path, line, "file", maxDocumentEntries)
	}
	for document, err := range Documents(path, data) {
		if err != nil {
			return nil, err
		}
		roots = append(roots, document.Root)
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

// Mend rewrites what YAML allows and its parsers refuse. It can change the text
// of a block, so it is only for a document that has been refused.
func Mend(data []byte) []byte { return unescapeJSON(untabIdleLines(data)) }

// untabIdleLines removes the indentation of blank and comment lines if it has
// a tab, which YAML allows there and the parser does not.
func untabIdleLines(data []byte) []byte {
	if !bytes.Contains(data, []byte("\t")) {
		return data
	}
	return regexp.MustCompile(`(?m)^ *\t[ \t]*(#|$)`).ReplaceAll(data, []byte("$1"))
}

// unescapeJSON spells out the escapes that JSON has and the parser lacks: \/,
// and the pairs in which Python and others write an emoji.
func unescapeJSON(data []byte) []byte {
	if !json.Valid(data) {
		return data
	}
	return regexp.MustCompile(`\\(u[dD][89abAB]..\\u[dD][c-fC-F]..|[/\\])`).ReplaceAllFunc(data, func(escape []byte) []byte {
		var text string
		if escape[1] == '\\' || json.Unmarshal([]byte(`"`+string(escape)+`"`), &text) != nil {
			return escape
		}
		return []byte(text)
	})
}

// faultyLine finds a syntax error. The parser's own line is often where the
// enclosing block starts, so it is used only where a search would take long.
func faultyLine(data []byte, err error) (number int, line string) {
	const longestSearched = 256 << 10
	endOfLine := func(at int) int {
		line, _, _ := bytes.Cut(data[at:], []byte("\n"))
		return min(at+len(line)+1, len(data))
	}
	var at int
	if len(data) <= longestSearched {
		// The mistake is on the first line that is enough to cause the same error.
		at = sort.Search(len(data)-1, func(at int) bool {
			_, partial := parse(data[:endOfLine(at)])
			return partial != nil && syntaxCause(partial) == syntaxCause(err)
		})
	} else if _, unnumbered := fmt.Sscanf(err.Error(), "yaml: line %d:", &number); unnumbered == nil {
		return number, ""
	} else if anchor, unknown := strings.CutPrefix(syntaxCause(err), "unknown anchor '"); unknown {
		at = max(0, bytes.Index(data, []byte("*"+strings.TrimSuffix(anchor, "' referenced"))))
	} else if strings.Contains(err.Error(), "control characters") {
		at = max(0, bytes.IndexFunc(data, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }))
	}
	start := bytes.LastIndexByte(data[:at], '\n') + 1
	return bytes.Count(data[:start], []byte("\n")) + 1, string(data[start:endOfLine(at)])
}

func explainSyntax(path string, above int, data []byte, err error) error {
	number, line := faultyLine(data, err)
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
	return health.Problemf(fix, "%s:%d: invalid YAML: %s", path, above+number, cause)
}

func syntaxCause(err error) string {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasPrefix(cause, "line ") {
		_, cause, _ = strings.Cut(cause, ": ")
	}
	return cause
}
