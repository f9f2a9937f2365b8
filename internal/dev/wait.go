package dev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"skerry/internal/health"
	"skerry/internal/nshost"
	"skerry/internal/paths"
	"skerry/internal/supervise"
)

const (
	stallTimeout = 3 * time.Minute
	pollInterval = 400 * time.Millisecond
	// diskInterval spaces the costly look at how far an import has come.
	diskInterval = 30 * time.Second
)

var errExited = errors.New("stopped")

// startup is a node, and its log since some work began.
type startup struct {
	*nshost.Host
	log logReader
}

func (c *Cluster) watch(h *nshost.Host) startup { return startup{h, followLog(h.DiskPath(logPath))} }

// headway tells slow from stuck. Only what has not been seen before counts as
// progress, so that a node that goes round in circles is stuck too.
type headway struct {
	seen map[string]bool
	last time.Time
}

func (w *headway) note(now time.Time, sign string) {
	if w.seen == nil {
		w.seen = map[string]bool{}
	}
	if !w.seen[sign] {
		w.seen[sign], w.last = true, now
	}
}

func (w *headway) noteReport(now time.Time, r health.Report) {
	for _, c := range r.Components {
		// Times, ports and counts differ each time that the same thing goes wrong.
		words := strings.FieldsFunc(c.Cause, unicode.IsDigit)
		w.note(now, fmt.Sprint(c.Name, c.State, words))
	}
}

func (w *headway) stuck(now time.Time) bool { return now.Sub(w.last) > stallTimeout }

// await polls a node's health until it satisfies done, for as long as the node
// makes progress.
func (c *Cluster) await(ctx context.Context, node startup, done func(health.Report) bool) error {
	way, measured := headway{last: time.Now()}, time.Now()
	for {
		asked := time.Now()
		r := report(ctx, node.Host)
		pause := max(pollInterval, 2*time.Since(asked)) // on a slow machine, asking takes time that the node needs
		way.noteReport(time.Now(), r)
		if time.Since(measured) > diskInterval {
			measured = time.Now()
			way.note(measured, fmt.Sprint(imageMiB(node.Host)))
		}
		switch {
		case done(r):
			return nil
		case !serving(node.Host) || strings.Contains(node.log.text(), nodeStopped):
			return c.explain(node, fmt.Errorf("node %s %w", node.Name, errExited))
		case way.stuck(time.Now()):
			return c.explain(node, errors.Join(
				fmt.Errorf("node %s is still running, but has made no progress for %s", node.Name, stallTimeout), r.Err()))
		case r.Err() != nil:
			c.progress(fmt.Sprintf("Waiting for %s: %v", node.Name, r.Err()))
		}
		if !supervise.Sleep(ctx, pause) {
			return health.Problemf("watch it with "+c.command("status"), "interrupted; the cluster carries on")
		}
	}
}

// awaitReady asks of an agent that is cut off only that Skerry answers.
func (c *Cluster) awaitReady(ctx context.Context, node startup) error {
	return c.await(ctx, node, func(r health.Report) bool { return r.Healthy || c.cutOff(node.Host) && answers(r) })
}

// imageMiB measures a node's image store.
func imageMiB(h *nshost.Host) int64 {
	var size int64
	_ = filepath.Walk(h.DiskPath(paths.DefaultData.Containerd()), func(_ string, info fs.FileInfo, err error) error {
		if err == nil { // files come and go
			size += info.Size()
		}
		return nil
	})
	return size >> 20
}
