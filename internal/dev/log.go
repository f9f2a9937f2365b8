package dev

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"gopkg.in/natefinch/lumberjack.v2"

	"skerry/internal/nshost"
)

const (
	// logPath is the log's place in a host.
	logPath = "/var/log/skerry.log"
	// logMiB bounds the log, and the one older part that is kept.
	logMiB = 10
)

// logFile is a link to a host's log.
func (c *Cluster) logFile(host string) string { return c.file(host + ".log") }

func (c *Cluster) openLog(h *nshost.Host) (*os.File, error) {
	link := c.logFile(h.Name)
	if err := errors.Join(os.RemoveAll(link), os.Symlink(h.DiskPath(logPath), link)); err != nil {
		return nil, err
	}
	return os.OpenFile(link, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// keepLog copies output to a bounded log until it ends.
func keepLog(path string, output io.Reader) {
	log := &lumberjack.Logger{Filename: path, MaxSize: logMiB, MaxBackups: 1}
	defer func() { _ = log.Close() }()
	for buffer := make([]byte, 64<<10); ; {
		n, err := output.Read(buffer)
		_, _ = log.Write(buffer[:n]) // a full disk must not block the node
		if err != nil {
			return
		}
	}
}

// logReader reads what a log has gained since some moment.
type logReader struct {
	path string
	then os.FileInfo // nil if there was no log
}

func followLog(path string) logReader {
	info, _ := os.Stat(path)
	return logReader{path, info}
}

// text leaves out what cannot be read.
func (l logReader) text() string {
	var text strings.Builder
	parts := []string{l.path}
	entries, _ := os.ReadDir(filepath.Dir(l.path))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), strings.TrimSuffix(filepath.Base(l.path), ".log")+"-") {
			parts = []string{filepath.Join(filepath.Dir(l.path), entry.Name()), l.path}
		}
	}
	for _, part := range parts {
		f, err := os.Open(part)
		if err != nil {
			continue
		}
		if info, err := f.Stat(); err == nil && os.SameFile(info, l.then) {
			text.Reset()
			_, _ = f.Seek(l.then.Size(), io.SeekStart)
		}
		_, _ = io.Copy(&text, f)
		_ = f.Close()
	}
	return text.String()
}

// explain adds the end of a node's log to an error.
func (c *Cluster) explain(node startup, err error) error {
	const tail = 20
	lines := strings.Split(strings.TrimSpace(node.log.text()), "\n")
	return fmt.Errorf("%w\nThe end of %s:\n    %s", err, c.logFile(node.Name), strings.Join(lines[max(0, len(lines)-tail):], "\n    "))
}
