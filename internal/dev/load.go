package dev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/nshost"
	"skerry/internal/paths"
	"skerry/internal/supervise"
)

const importTimeout = 30 * time.Minute

// Load puts an image archive on every host, and returns the names of its
// images once they are ready to run.
func (c *Cluster) Load(ctx context.Context, archive string) (images []string, err error) {
	status, err := c.Status(ctx)
	if err != nil {
		return nil, err
	}
	if status.State == Absent || status.State == Stopped {
		return nil, status.Err()
	}
	hosts, err := c.hosts()
	if err != nil {
		return nil, err
	}
	for _, h := range hosts {
		if images, err = c.loadInto(ctx, h, archive); err != nil {
			return nil, err
		}
	}
	return images, nil
}

func (c *Cluster) loadInto(ctx context.Context, h *nshost.Host, archive string) ([]string, error) {
	source, err := os.Open(archive)
	if err != nil {
		return nil, err
	}
	defer func() { _ = source.Close() }()
	if info, err := source.Stat(); err == nil && info.IsDir() {
		return nil, health.Problemf("name an archive, as docker save writes it", "%s is a folder", archive)
	}
	name := archiveName(archive)
	inside := filepath.Join(paths.DefaultData.Images(), name)
	log := followLog(c.logFile(h.Name))
	c.progress("Copying " + name + " to " + h.Name)
	if err := atomicfile.WriteFrom(h.Path(inside), source, 0o600); err != nil {
		return nil, fmt.Errorf("copy %s into the cluster: %w", archive, err)
	}

	c.progress("Importing " + name + " on " + h.Name)
	imported := regexp.MustCompile(`(?m) Imported (.+) from ` + regexp.QuoteMeta(name) + `$`)
	var images []string
	var refusal error
	err = poll(ctx, h, log, func() bool {
		if match := imported.FindStringSubmatch(log.text()); match != nil {
			images = strings.Split(match[1], ", ")
			return true
		}
		refusal = complaint(report(ctx, h), inside, archive)
		return refusal != nil
	})
	if err != nil || refusal == nil {
		return images, err
	}
	// Left there, it would trouble the cluster's status and the next load.
	if err := os.Remove(h.Path(inside)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(refusal, err)
	}
	return nil, errors.Join(refusal, poll(ctx, h, log, func() bool { return complaint(report(ctx, h), inside, archive) == nil }))
}

func poll(ctx context.Context, h *nshost.Host, log logReader, done func() bool) error {
	for deadline := time.Now().Add(importTimeout); !done(); {
		switch {
		case !serving(h):
			return log.explain("the cluster stopped")
		case time.Now().After(deadline):
			return log.explain(fmt.Sprintf("the import did not end within %s", importTimeout))
		case !supervise.Sleep(ctx, pollInterval):
			return ctx.Err()
		}
	}
	return nil
}

// complaint returns what a host has against one of its files, under the name
// by which the user knows it.
func complaint(r health.Report, inside, known string) error {
	for _, component := range r.Components {
		if strings.Contains(component.Cause, inside+":") {
			cause := strings.ReplaceAll(component.Cause, inside, known)
			if component.Fix == "" {
				return errors.New(cause)
			}
			return health.Problemf(component.Fix, "%s", cause)
		}
	}
	return nil
}

// archiveName returns a name that the importer neither skips as temporary nor
// forgives as some other kind of file. The format is told by content.
func archiveName(path string) string {
	const longest = 200
	name := regexp.MustCompile(`[^A-Za-z0-9._-]+`).ReplaceAllString(filepath.Base(path), "-")
	name = strings.TrimLeft(strings.TrimSuffix(name, ".tar"), ".-")
	if name == "" {
		name = "image"
	}
	return name[:min(len(name), longest)] + ".tar"
}
