package images

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"

	"skerry/internal/health"
	"skerry/internal/supervise"
)

// settleTime is how long a file must be left alone before it is read.
const settleTime = 500 * time.Millisecond

// Watch imports the archives in dir, and pulls the images that its .txt files
// list, now and whenever they change, until ctx ends. After each pass it calls
// report with nil or with an error that names each bad file. The first report
// comes after the archives and before any pull.
func (s *Store) Watch(ctx context.Context, dir string, report func(error)) error {
	dir = filepath.Clean(dir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		return watchProblem(dir, err)
	}
	defer func() { _ = notify.Close() }()
	// The parent tells when dir is replaced.
	if err := notify.Add(filepath.Dir(dir)); err != nil {
		return watchProblem(dir, err)
	}

	f := newFolder(s, dir)
	defer f.lists.stop()
	var (
		due      = time.After(0)          // the next pass, if a change asks for one
		retry    <-chan time.Time         // the next pass, if a failure asks for one
		delay    = newBackoff()           // of retry
		written  = map[string]time.Time{} // files that may still be growing
		problems error                    // of the last pass
	)
	for {
		select {
		case <-ctx.Done():
			return nil
		case event := <-notify.Events:
			name := filepath.Base(event.Name)
			switch {
			case event.Name == dir:
				_ = notify.Remove(dir) // it may be gone already
			case filepath.Dir(event.Name) != dir || isTemporary(name):
				continue
			case event.Has(fsnotify.Create | fsnotify.Write):
				written[name] = time.Now()
				f.rewritten[name] = true
			}
			if due == nil {
				due = time.After(settleTime)
			}
		case <-notify.Errors: //nolint:errcheck // any error means that events were lost
			due = time.After(settleTime)
		case <-retry:
			due = time.After(0)
		case f.pullProblems = <-f.lists.results:
			report(summarize(problems, f.pullProblems))
		case <-due:
			due, retry = nil, nil
			maps.DeleteFunc(written, func(_ string, at time.Time) bool { return time.Since(at) >= settleTime })
			if len(written) > 0 {
				due = time.After(settleTime)
			}
			watchErr := notify.Add(dir)
			again, err := f.sync(ctx, func(name string) bool { return !written[name].IsZero() })
			if watchErr != nil && !errors.Is(watchErr, fs.ErrNotExist) {
				again, err = true, errors.Join(err, watchProblem(dir, watchErr))
			}
			if ctx.Err() != nil {
				return nil
			}
			if again {
				retry = time.After(delay.Next())
			} else {
				delay.Reset()
			}
			problems = err
			report(summarize(problems, f.pullProblems))
			f.lists.start(ctx)
		}
	}
}

func summarize(problems ...error) error {
	return health.Summarize("correct or remove each of these files", problems...)
}

func watchProblem(dir string, err error) error {
	return health.Problemf("raise the sysctls fs.inotify.max_user_instances and fs.inotify.max_user_watches",
		"watching %s: %w", dir, err)
}

func newBackoff() supervise.Backoff {
	return supervise.Backoff{Min: 5 * time.Second, Max: 5 * time.Minute}
}
