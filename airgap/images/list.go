package images

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"

	"skerry/airgap/registries"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/textfile"
)

const (
	maxListSize  = 1 << 20
	maxListNames = 5000
	// maxBadLines keeps a text that is no list at all from flooding the report.
	maxBadLines = 3
)

// list is a text file that names images to pull.
type list struct {
	path  string
	names []reference.Named
	whole bool // every line was understood
}

func (l list) equal(other list) bool {
	return l.path == other.path && l.whole == other.whole &&
		slices.EqualFunc(l.names, other.names, func(a, b reference.Named) bool { return a.String() == b.String() })
}

func readList(path string) (list, error) {
	text, err := textfile.Read(path, maxListSize)
	if err != nil {
		return list{path: path}, err
	}
	return parseList(path, string(text))
}

// parseList returns the good lines even when some are bad.
func parseList(path, text string) (list, error) {
	l := list{path: path}
	var problems []error
	number, count := 0, 0
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if count++; count > maxListNames {
			return list{path: path}, health.Problemf("check that it is the right file, or split it", "%s:%d: the list has more than %d names", path, number, maxListNames)
		}
		if name, err := reference.ParseDockerRef(line); err == nil {
			l.names = append(l.names, name)
		} else if len(problems) < maxBadLines {
			// The line is not quoted: it may be a URL with a password.
			problems = append(problems, health.Problemf("write one name a line, such as example.com/app:1",
				"%s:%d: not an image name", path, number))
		}
	}
	l.whole = len(problems) == 0
	return l, errors.Join(problems...)
}

// listPuller pulls in the background, so that a dead network holds up no archive.
type listPuller struct {
	store   *Store
	lists   []list     // changed only while stopped
	results chan error // the outcome of each attempt
	cancel  func()     // ends the goroutine and waits for it; nil when stopped
}

func newListPuller(s *Store) *listPuller { return &listPuller{store: s, results: make(chan error)} }

// start pulls until all is there, unless that was begun already.
func (p *listPuller) start(ctx context.Context) {
	if p.cancel != nil || len(p.lists) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	p.cancel = func() { cancel(); <-done }
	go func() {
		defer close(done)
		p.run(ctx)
	}()
}

func (p *listPuller) stop() {
	if p.cancel != nil {
		p.cancel()
		p.cancel = nil
	}
}

func (p *listPuller) run(ctx context.Context) {
	delay := newBackoff()
	for {
		var problems []error
		for _, l := range p.lists {
			problems = append(problems, p.store.pullList(ctx, l))
		}
		err := errors.Join(problems...)
		select {
		case p.results <- err:
		case <-ctx.Done():
			return
		}
		if err == nil || !supervise.Sleep(ctx, delay.Next()) {
			return
		}
	}
}

// pullList pins a list's images, pulling those that are absent.
func (s *Store) pullList(ctx context.Context, l list) error {
	file := filepath.Base(l.path)
	h := fileHolder(file)
	var held []image
	var failures []error
	for _, name := range l.names {
		img, err := s.find(ctx, name)
		if errdefs.IsNotFound(err) {
			if img, err = s.pull(ctx, name, registries.Login{}); err == nil {
				log.Infof("Pulled %s, listed in %s", name, file)
			}
		}
		if err == nil {
			held, err = append(held, img), s.pin(ctx, h, img, claim{})
		}
		if err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) > 0 {
		cause, fix := health.Explain(failures[0])
		if fix == "" {
			fix = "check the name, the network and registries.yaml; the pull is retried"
		}
		if len(failures) > 1 {
			cause += fmt.Sprintf(" (and %d more)", len(failures)-1)
		}
		return health.Problemf(fix, "%s: %s", l.path, cause)
	}
	if !l.whole {
		return nil // a typing error must not unpin an image
	}
	refs := referenceSet(held)
	return s.release(ctx, func(other holder, ref string) bool { return other == h && !refs[ref] })
}
