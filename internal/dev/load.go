package dev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/nshost"
	"skerry/internal/paths"
)

const (
	// archivePrefix tells our files in a node's images folder from the user's.
	archivePrefix = "skerry-dev-"
	// importer is the component of a node that reads that folder.
	importer = "images"
)

// archive is a loaded file, which the cluster keeps for nodes yet to come.
type archive struct {
	File   string   `json:"file"`
	Images []string `json:"images"`
}

func (a archive) inNode() string { return filepath.Join(paths.DefaultData.Images(), a.File) }

// replaces reports whether an older archive has nothing more to offer.
func (a archive) replaces(older archive) bool {
	return !slices.ContainsFunc(older.Images, func(image string) bool { return !slices.Contains(a.Images, image) })
}

// Load puts an image archive on every node, and returns the names of its
// images once they are ready to run.
func (c *Cluster) Load(ctx context.Context, path string) (images []string, err error) {
	if info, err := os.Stat(path); err != nil {
		return nil, health.Problemf("name an archive, as docker save writes it", "%w", err)
	} else if info.IsDir() {
		return nil, health.Problemf("name an archive, as docker save writes it", "%s is a folder", path)
	}
	importers, err := c.importers(ctx)
	if err != nil {
		return nil, err
	}
	// Nodes import in order of name, so the latest archive has the last word.
	a := archive{File: fmt.Sprintf("%s%d-%s", archivePrefix, time.Now().UnixMilli(), archiveName(path))}
	kept := c.file(imagesDir, a.File)
	c.progress("Copying " + path)
	if err := copyFile(path, kept); err != nil {
		return nil, err
	}
	for _, h := range importers {
		if a.Images, err = c.importInto(ctx, h, a, path); err != nil {
			return nil, errors.Join(err, c.discard(a))
		}
	}
	return a.Images, c.change(func(s *state) error { return c.keep(s, a) })
}

// importers returns the nodes that can be expected to import an archive now.
func (c *Cluster) importers(ctx context.Context) ([]*nshost.Host, error) {
	if _, err := c.state(); err != nil {
		return nil, err
	}
	nodes, err := c.nodes()
	if err != nil {
		return nil, err
	}
	if nodes = slices.DeleteFunc(nodes, func(h *nshost.Host) bool { return !serving(h) }); len(nodes) == 0 {
		return nil, c.errStopped()
	}
	nodes = slices.DeleteFunc(nodes, func(h *nshost.Host) bool {
		r := report(ctx, h)
		imports := slices.ContainsFunc(r.Components, func(s health.Status) bool { return s.Name == importer && s.State != health.Starting })
		return !imports && (r.Healthy || c.cutOff(h))
	})
	if len(nodes) == 0 {
		return nil, health.Problemf("add an agent, or heal one", "no node of the dev cluster %s can import images", c.name)
	}
	return nodes, nil
}

// importInto speaks of the archive by the name that the user knows.
func (c *Cluster) importInto(ctx context.Context, h *nshost.Host, a archive, known string) (images []string, err error) {
	c.progress("Importing " + known + " on " + h.Name)
	node := c.watch(h)
	if err := c.give(h, a); err != nil {
		return nil, err
	}
	imported := regexp.MustCompile(`(?m) Imported (.+) from ` + regexp.QuoteMeta(a.File) + `$`)
	var refusal error
	err = c.await(ctx, node, func(r health.Report) bool {
		if match := imported.FindStringSubmatch(node.log.text()); match != nil {
			images = strings.Split(match[1], ", ")
			return true
		}
		refusal = complaint(r, a.inNode(), known)
		return refusal != nil
	})
	if err != nil || refusal == nil {
		return images, err
	}
	// The complaint must not outlast this command.
	return nil, errors.Join(refusal, os.RemoveAll(h.Path(a.inNode())),
		c.await(ctx, node, func(r health.Report) bool { return complaint(r, a.inNode(), known) == nil }))
}

// keep records an archive in place of those that it replaces, and gives it to
// the running nodes that were not waited for.
func (c *Cluster) keep(s *state, a archive) error {
	nodes, err := c.nodes()
	for _, h := range nodes {
		if h.Running() {
			err = errors.Join(err, c.give(h, a))
		}
	}
	for _, older := range s.Archives {
		if a.replaces(older) {
			err = errors.Join(err, c.discard(older))
		}
	}
	s.Archives = append(slices.DeleteFunc(s.Archives, a.replaces), a)
	return err
}

// give copies an archive to a node that lacks it.
func (c *Cluster) give(h *nshost.Host, a archive) error {
	if _, err := os.Stat(h.Path(a.inNode())); err == nil {
		return nil
	}
	return copyFile(c.file(imagesDir, a.File), h.Path(a.inNode()))
}

// discard deletes every copy of an archive. Its images stay in the nodes' stores.
func (c *Cluster) discard(a archive) error {
	nodes, err := c.nodes()
	for _, h := range nodes {
		err = errors.Join(err, os.RemoveAll(h.DiskPath(a.inNode())))
	}
	return errors.Join(err, os.RemoveAll(c.file(imagesDir, a.File)))
}

// syncArchives gives a node all that was loaded before it started.
func (c *Cluster) syncArchives(archives []archive, h *nshost.Host) error {
	for _, a := range archives {
		// The user may have deleted it to make room.
		if err := c.give(h, a); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	if err := atomicfile.WriteFrom(to, source, 0o600); err != nil {
		return fmt.Errorf("copy %s into the cluster: %w", from, err)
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
	const longest = 100
	name := regexp.MustCompile(`[^A-Za-z0-9._-]+`).ReplaceAllString(filepath.Base(path), "-")
	name = strings.TrimLeft(strings.TrimSuffix(name, ".tar"), ".-")
	if name == "" {
		name = "image"
	}
	return name[:min(len(name), longest)] + ".tar"
}
