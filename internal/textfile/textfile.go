// Package textfile reads the files that people write by hand, whichever editor
// saved them, and reports mistakes by file and line.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"skerry/internal/health"
)

// Read returns a file's text, cleaned as by Clean. It refuses a file of more
// than limit bytes, and anything but a regular file or /dev/null.
func Read(path string, limit int64) ([]byte, error) {
	data, err := readRegular(path, limit)
	if err != nil {
		return nil, err
	}
	text, err := Clean(data)
	var bad *lineError
	if errors.As(err, &bad) {
		return nil, fmt.Errorf("%s:%d: %w", path, bad.line, bad.err)
	}
	return text, err
}

func readRegular(path string, limit int64) ([]byte, error) {
	// Without O_NONBLOCK, opening a FIFO waits for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if errors.Is(err, os.ErrPermission) {
		return nil, health.Problemf("run as root, or make the file readable", "%w", err)
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()

	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, health.Problemf("name a file", "%s is a folder", path)
	case !info.Mode().IsRegular() && path != os.DevNull:
		return nil, health.Problemf("save the text in a regular file", "%s is a pipe or a device", path)
	}
	var data bytes.Buffer
	if info.Size() <= limit {
		data.Grow(int(info.Size()) + bytes.MinRead)
		if _, err := data.ReadFrom(io.LimitReader(f, limit+1)); err != nil {
			return nil, err
		}
	}
	if max(info.Size(), int64(data.Len())) > limit {
		return nil, health.Problemf("check that it is the right file", "%s is larger than the limit of %d bytes", path, limit)
	}
	return data.Bytes(), nil
}
