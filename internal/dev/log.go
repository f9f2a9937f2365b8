package dev

import (
	"fmt"
	"io"
	"os"
	"strings"
)

// logReader reads what a log has gained since some moment.
type logReader struct {
	path  string
	start int64
}

func followLog(path string) logReader {
	info, err := os.Stat(path)
	if err != nil {
		return logReader{path: path}
	}
	return logReader{path: path, start: info.Size()}
}

// text is empty if the log cannot be read.
func (l logReader) text() string {
	f, err := os.Open(l.path)
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	if _, err := f.Seek(l.start, io.SeekStart); err != nil {
		return ""
	}
	text, _ := io.ReadAll(f)
	return string(text)
}

// explain returns an error that quotes the end of the log.
func (l logReader) explain(what string) error {
	const tail = 20
	lines := strings.Split(strings.TrimSpace(l.text()), "\n")
	return fmt.Errorf("%s\nThe end of %s:\n    %s", what, l.path, strings.Join(lines[max(0, len(lines)-tail):], "\n    "))
}
