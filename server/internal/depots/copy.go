package depots

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"skerry/internal/depot"
	"skerry/internal/disk"
	"skerry/internal/download"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

const (
	copyPeriod = 15 * time.Second
	askTimeout = 10 * time.Second
	maxCatalog = 64 << 20
)

// Copier fetches what the other servers' depots have and this one lacks.
type Copier struct {
	Depot depot.Depot
	// ChartDir is where charts are exported to.
	ChartDir string
	// Others returns the host:port addresses of each other server.
	Others func() [][]string
	Client *http.Client

	mu sync.Mutex // held during a pass
	// copied has the ETag of the catalog last copied from each address.
	copied map[string]string
}

// Run copies until ctx ends.
func (c *Copier) Run(ctx context.Context, report func(error)) error {
	report(nil)
	return supervise.Reconcile(ctx, nil, copyPeriod, health.WarnIfLasting(report), c.Copy)
}

// Copy makes one pass. A server that is out of reach is no error.
func (c *Copier) Copy(ctx context.Context) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.copied == nil {
		c.copied = map[string]string{}
	}
	for _, addresses := range c.Others() {
		for _, address := range addresses {
			failure := c.copyFrom(ctx, address)
			if !errors.Is(failure, download.ErrInterrupted) {
				err = errors.Join(err, failure)
				break
			}
		}
	}
	if err != nil {
		return health.Problemf("free space on the disk of the data directory if it is full, or else run `skerry status` on the other server", "cannot copy another server's bundles: %w", err)
	}
	return nil
}

func (c *Copier) copyFrom(ctx context.Context, address string) error {
	theirs, tag, err := c.catalogOf(ctx, address)
	if err != nil || tag == c.copied[address] {
		return err
	}
	if len(theirs) > 0 {
		if err := c.merge(ctx, address, theirs); err != nil {
			return err
		}
	}
	c.copied[address] = tag
	return nil
}

func (c *Copier) catalogOf(ctx context.Context, address string) (catalog depot.Catalog, tag string, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+wire.DepotRoute, nil)
	if err != nil {
		return nil, "", err
	}
	req.Header.Set("If-None-Match", c.copied[address])
	resp, err := c.Client.Do(req)
	if err != nil {
		return nil, "", download.ErrInterrupted
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
	case http.StatusNotModified, http.StatusTooManyRequests: // the latter while it starts or stops
		return nil, c.copied[address], nil
	default:
		return nil, "", fmt.Errorf("the server at %s answers %s", address, resp.Status)
	}
	text, err := io.ReadAll(io.LimitReader(resp.Body, maxCatalog))
	if err != nil {
		return nil, "", download.ErrInterrupted
	}
	catalog, err = depot.ParseCatalog("the catalog of "+address, text)
	return catalog, resp.Header.Get("ETag"), err
}

func (c *Copier) merge(ctx context.Context, address string, theirs depot.Catalog) (err error) {
	change, err := c.Depot.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if errors.Is(err, download.ErrInterrupted) {
			_ = change.Unlock() // the next pass goes on from here
		} else {
			err = errors.Join(err, change.Close())
		}
	}()
	ours, err := c.Depot.Catalog()
	if err != nil {
		return err
	}
	// Manifests are applied by the server that was given them.
	lacked := slices.DeleteFunc(ours.Lacks(theirs), func(e depot.Entry) bool { return e.Kind == depot.Manifest })
	if err := disk.NeedRoom(string(c.Depot), c.bytesFor(lacked)); err != nil {
		return err
	}
	for _, e := range lacked {
		for _, blob := range e.Blobs {
			if err := c.fetch(ctx, change, address, blob); err != nil {
				return fmt.Errorf("%s %s: %w", e.Kind, e.Name, err)
			}
		}
		if old, had := ours.Find(e.Kind, e.Name); had && e.Kind == depot.Chart && len(e.Blobs) == 0 {
			if err := depot.RemoveExported(old, c.ChartDir); err != nil {
				return err
			}
		}
	}
	if len(lacked) > 0 {
		if err := change.Commit(lacked...); err != nil {
			return err
		}
		log.Infof("Copied %d changes of bundled content from the server at %s", len(lacked), address)
	}
	return c.Depot.Export(depot.Chart, c.ChartDir)
}

// bytesFor is the room that entries will take.
func (c *Copier) bytesFor(entries depot.Catalog) (bytes int64) {
	counted := map[depot.Blob]bool{}
	for _, e := range entries {
		for _, blob := range e.Blobs {
			if !counted[blob] && !c.Depot.Has(blob.Digest) {
				counted[blob], bytes = true, bytes+blob.Size
			}
			if e.Kind == depot.Chart { // it is exported too
				bytes += blob.Size
			}
		}
	}
	return bytes
}

func (c *Copier) fetch(ctx context.Context, change *depot.Change, address string, blob depot.Blob) error {
	if change.Has(blob.Digest) {
		return nil
	}
	f, err := download.Open(ctx, c.Client, "https://"+address+wire.BlobRoute+blob.Digest.String(), false)
	if err != nil {
		return err
	}
	defer f.Close()
	return change.Put(blob.Digest, blob.Size, f)
}
