package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/containerd/errdefs"

	"skerry/internal/health"
)

// folder brings containerd in line with the files in one directory.
type folder struct {
	store *Store
	dir   string
	// rewritten has the files seen being written since they were last read. Their
	// size and time may be as before: reproducible builds fix the time.
	rewritten map[string]bool
	// broken spares a bad archive being read again until it changes.
	broken       map[string]failure
	lists        *listPuller
	pullProblems error
}

type failure struct {
	stamp string
	err   error
}

func newFolder(s *Store, dir string) *folder {
	return &folder{store: s, dir: dir, rewritten: map[string]bool{}, broken: map[string]failure{}, lists: newListPuller(s)}
}

// sync makes one pass, leaving alone the files that are busy. again is true if
// a problem may go away without a change to the files.
func (f *folder) sync(ctx context.Context, busy func(name string) bool) (again bool, err error) {
	entries, err := os.ReadDir(f.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return true, err
	}
	var names []string
	present := map[holder]bool{}
	for _, entry := range entries {
		if name := entry.Name(); !isTemporary(name) {
			names = append(names, name)
			present[fileHolder(name)] = true
		}
	}
	maps.DeleteFunc(f.broken, func(name string, _ failure) bool { return !present[fileHolder(name)] })
	maps.DeleteFunc(f.rewritten, func(name string, _ bool) bool { return !present[fileHolder(name)] })

	problems := f.readLists(names, busy)
	releaseErr := f.store.release(ctx, func(h holder, _ string) bool {
		return strings.HasPrefix(string(h), filePrefix) && !present[h]
	})
	again, problems = releaseErr != nil, append(problems, releaseErr)
	for _, name := range names {
		if isList(name) {
			continue
		}
		err := f.broken[name].err
		if !busy(name) {
			err = f.syncArchive(ctx, name)
			again = again || err != nil && f.broken[name].err == nil
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", filepath.Join(f.dir, name), err))
		}
	}
	return again, errors.Join(problems...)
}

// readLists hands the lists to the puller, which it stops if they have changed.
func (f *folder) readLists(names []string, busy func(name string) bool) (problems []error) {
	var lists []list
	for _, name := range names {
		if !isList(name) {
			continue
		}
		l, err := readList(filepath.Join(f.dir, name))
		if busy(name) {
			// Half a name is another name.
			if i := slices.IndexFunc(f.lists.lists, func(old list) bool { return old.path == l.path }); i >= 0 {
				lists = append(lists, f.lists.lists[i])
			}
			continue
		}
		lists, problems = append(lists, l), append(problems, err)
	}
	if !slices.EqualFunc(lists, f.lists.lists, list.equal) {
		f.lists.stop()
		f.lists.lists, f.pullProblems = lists, nil
	}
	return problems
}

func (f *folder) syncArchive(ctx context.Context, name string) error {
	path := filepath.Join(f.dir, name)
	known, rewritten := f.broken[name], f.rewritten[name]
	delete(f.broken, name)
	info, err := os.Stat(path)
	if err != nil {
		return health.Problemf("restore the file that it links to, or remove it", "%w", errors.Unwrap(err))
	}
	stamp := fmt.Sprintf("%d bytes at %d", info.Size(), info.ModTime().UnixNano())
	switch {
	case !info.Mode().IsRegular():
		err = health.Problemf("put archives directly in "+f.dir+", and move this elsewhere", "not a plain file")
	case rewritten:
		err = f.store.importArchive(ctx, path, stamp)
	case known.stamp == stamp:
		err = known.err
	default:
		var held bool
		if held, err = f.store.holds(ctx, fileHolder(name), stamp); err == nil && !held {
			err = f.store.importArchive(ctx, path, stamp)
		}
	}

	var problem *health.Problem
	switch {
	case err == nil, errors.Is(err, errNotArchive) && !hasArchiveName(name):
		delete(f.rewritten, name)
		return nil
	case strings.Contains(err.Error(), syscall.ENOSPC.Error()): // only its text crosses gRPC
		return health.Problemf("free space on the disk of the data directory", "the disk is full")
	case errors.As(err, &problem) && !errdefs.IsUnavailable(err):
		delete(f.rewritten, name)
		f.broken[name] = failure{stamp, err}
	}
	return err
}
