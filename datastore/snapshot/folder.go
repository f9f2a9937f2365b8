package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"skerry/internal/atomicfile"
)

const draftSuffix, markerSuffix, markerDraftSuffix = ".draft", ".upload", ".mark"

// Folder is a Shelf on this machine.
type Folder string

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

// marker is a file that says that a snapshot has yet to be uploaded.
func (f Folder) marker(name string) string { return f.path("." + name + markerSuffix) }

// List implements Shelf.
func (f Folder) List(context.Context) (list []Info, err error) {
	entries, err := os.ReadDir(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		_, created, ours := parseName(entry.Name())
		if file, err := entry.Info(); ours && err == nil && !file.IsDir() {
			_, unmarked := os.Stat(f.marker(entry.Name()))
			list = append(list, Info{Name: entry.Name(), Location: f.path(entry.Name()), SizeBytes: file.Size(), Created: created, AwaitsUpload: unmarked == nil})
		}
	}
	return oldestFirst(list), err
}

// Remove implements Shelf.
func (f Folder) Remove(_ context.Context, name string) error {
	_ = os.Remove(f.marker(name))
	if err := os.Remove(f.path(name)); err != nil {
		return err
	}
	return atomicfile.SyncDir(string(f))
}

// draft is named for the node alone: a series does not show where the node's name begins.
func (f Folder) draft(node, suffix string) string { return f.path("." + node + suffix) }

// mark makes a marker, which holds the name of its node from the first.
func (f Folder) mark(node, name string) error {
	draft := f.draft(node, markerDraftSuffix)
	if err := atomicfile.Write(draft, []byte(node), 0o600); err != nil {
		return err
	}
	return atomicfile.Rename(draft, f.marker(name))
}

// reclaim removes what a power cut left of a node's snapshots. Other servers may share the folder.
func (f Folder) reclaim(node string) {
	entries, _ := os.ReadDir(string(f)) // saving reports a folder that cannot be read
	for _, entry := range entries {
		stem, hidden := strings.CutPrefix(strings.TrimSuffix(entry.Name(), ".new"), ".")
		stem = strings.TrimPrefix(stem, ".")
		left := stem == node+draftSuffix || stem == node+markerDraftSuffix
		if name, marks := strings.CutSuffix(stem, markerSuffix); marks {
			owner, _ := os.ReadFile(f.marker(name))
			_, err := os.Stat(f.path(name))
			left = string(owner) == node && errors.Is(err, fs.ErrNotExist)
		}
		if hidden && left {
			_ = os.Remove(f.path(entry.Name()))
		}
	}
}

// waitingSince makes the folder, whose date then tells a server that has never
// been on when a snapshot was due that it has missed one.
func (f Folder) waitingSince() time.Time {
	_ = atomicfile.MkdirAll(string(f), 0o700) // saving reports a folder that cannot be made
	if folder, err := os.Stat(string(f)); err == nil {
		return folder.ModTime()
	}
	return time.Now()
}

// add stores what write produces as the newest of its series, whatever the
// clock says, so that pruning never takes it for an old one. One call at a time.
func (f Folder) add(ctx context.Context, node, series string, now time.Time, compressed, upload bool, write func(io.Writer) error) (Info, error) {
	list, err := f.List(ctx)
	if err != nil {
		return Info{}, err
	}
	stamp := now.Unix()
	for _, s := range inSeries(list, series) {
		stamp = max(stamp, s.Created.Unix()+1)
	}
	name := fmt.Sprintf("%s-%010d", series, stamp)
	if compressed {
		name += compressedSuffix
	}
	draft := f.draft(node, draftSuffix)
	content, pipe := io.Pipe()
	defer content.Close()
	go func() { pipe.CloseWithError(write(pipe)) }()
	if err := atomicfile.WriteFrom(draft, content, 0o600); err != nil {
		return Info{}, err
	}
	file, err := os.Stat(draft)
	if err == nil && upload {
		err = f.mark(node, name)
	}
	if err != nil {
		return Info{}, err
	}
	return Info{Name: name, Location: f.path(name), SizeBytes: file.Size(), Created: time.Unix(stamp, 0), AwaitsUpload: upload}, atomicfile.Rename(draft, f.path(name))
}
