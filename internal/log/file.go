package log

import (
	"io"
	"os"
)

// OpenFile appends to a log. Past limit bytes, the file replaces PATH.1 and
// starts again. Devices and pipes have no size, and so are never replaced.
func OpenFile(path string, limit int64) (io.Writer, error) {
	f := &boundedFile{path: path, limit: limit}
	return f, f.open()
}

type boundedFile struct {
	path  string
	limit int64
	file  *os.File
}

func (f *boundedFile) open() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		_ = f.file.Close() // at first there is none
		f.file = file
	}
	return err
}

func (f *boundedFile) Write(p []byte) (int, error) {
	if info, err := f.file.Stat(); err == nil && info.Mode().IsRegular() && info.Size()+int64(len(p)) > f.limit {
		// A link must stay, and a file that is mounted cannot be renamed.
		if named, err := os.Lstat(f.path); err == nil && (!named.Mode().IsRegular() || os.Rename(f.path, f.path+".1") != nil) || f.open() != nil {
			_ = f.file.Truncate(0) // there is nowhere to report a failure
		}
	}
	return f.file.Write(p)
}
