package textfile

import (
	"bytes"
	"iter"

	"go.yaml.in/yaml/v3"

	"skerry/internal/health"
)

// Document is one of a YAML file's.
type Document struct {
	// Root has the file's line numbers. Its aliases are safe to follow.
	Root *yaml.Node
	// Text is the document alone, as a parser takes it.
	Text []byte
}

// Documents is YAML for large files. It parses a document at a time, and ends
// with the first error.
func Documents(path string, data []byte) iter.Seq2[Document, error] {
	return func(yield func(Document, error) bool) {
		if err := checkSize(path, data); err != nil {
			yield(Document{}, err)
			return
		}
		budget := expansion{path: path}
		for above, text := range split(data) {
			document, err := parseDocument(path, above, text)
			if document.Root != nil {
				err = budget.check(document.Root, 1, nil)
			}
			if err != nil {
				yield(Document{}, err)
				return
			}
			if document.Root != nil && !yield(document, nil) {
				return
			}
		}
	}
}

// split yields each document, after the number of lines above it. YAML lets no
// value hold a line that starts with its marker.
func split(data []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		var start, end, above, number int
		directed := false // a directive comes before its document's marker
		for line := range bytes.Lines(data) {
			marker, directive := startsWithWord(line, "---"), startsWithWord(line, "%YAML") || startsWithWord(line, "%TAG")
			if (marker || directive) && !directed && end > start {
				if !yield(above, data[start:end]) {
					return
				}
				start, above = end, number
			}
			directed = directive || directed && !marker
			end, number = end+len(line), number+1
		}
		yield(above, data[start:])
	}
}

func startsWithWord(line []byte, word string) bool {
	rest, found := bytes.CutPrefix(line, []byte(word))
	return found && (len(rest) == 0 || rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\n')
}

// parseDocument gives an empty document no Root.
func parseDocument(path string, above int, text []byte) (Document, error) {
	roots, err := parse(text)
	if err != nil {
		if mended := Mend(text); !bytes.Equal(mended, text) {
			text = mended
			roots, err = parse(text)
		}
	}
	switch {
	case err != nil:
		return Document{}, explainSyntax(path, above, text, err)
	case len(roots) > 1:
		return Document{}, health.Problemf("put --- on a line of its own", "%s:%d: a document starts after a Unicode line separator", path, above+1)
	case len(roots) == 0:
		return Document{}, nil
	}
	moveDown(roots[0], above)
	return Document{roots[0], text}, nil
}

func moveDown(node *yaml.Node, lines int) {
	node.Line += lines
	for _, child := range node.Content {
		moveDown(child, lines)
	}
}
