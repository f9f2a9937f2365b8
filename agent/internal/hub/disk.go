package hub

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"skerry/agent/internal/sealed"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
)

const (
	// gather lets changes that come together share a write.
	gather = 200 * time.Millisecond
	// bytesPerSecond paces the writes of a large cache in a busy cluster.
	bytesPerSecond = 50 << 10
)

// disk is the state of the cache's file.
type disk struct {
	wake    supervise.Trigger
	writing sync.Mutex

	// Hub.mu guards the rest.
	dirty, urgent bool
	refusal       error // why the file must not be written
	Cache
}

// Cache describes the cache on disk.
type Cache struct {
	Saved   time.Time `json:"saved,omitzero"`
	Bytes   int       `json:"bytes"`
	Objects Summary   `json:"objects"`
}

// Cache describes the cache on disk.
func (h *Hub) Cache() Cache {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.disk.Cache
}

func (h *Hub) changed() {
	h.disk.dirty = true
	h.disk.wake.Fire()
}

func (h *Hub) restore() error {
	blob, err := h.Dir.Read()
	if errors.Is(err, sealed.ErrNewer) {
		h.disk.refusal = health.Problemf("run that release, or remove the file", "%s is left untouched, so pods cannot start offline: %w", h.Dir.File(), err)
		return nil
	}
	if err == nil && blob != nil {
		err = h.load(blob)
	}
	if err != nil {
		return health.Problemf("none is needed if a server is in reach; pods start once one is",
			"the cache in %s is damaged and was set aside: %w", h.Dir, errors.Join(err, h.Dir.SetAside()))
	}
	if info, err := os.Stat(h.Dir.File()); err == nil {
		h.disk.Saved, h.disk.Bytes = info.ModTime(), int(info.Size())
		_, h.disk.Objects = h.capture()
		// Secrets that an earlier start saved must go.
		for _, c := range h.collections {
			if c.Resource == "secrets" && !h.SecretsOnDisk {
				h.changed()
			}
		}
	}
	return nil
}

func (h *Hub) keepSaved(ctx context.Context, report func(error)) error {
	defer func() {
		if err := h.Flush(); err != nil {
			log.Debugf("Saving the cache: %v", err)
		}
	}()
	return supervise.Reconcile(ctx, h.disk.wake, time.Hour, func(err error) { report(health.Warning(err)) }, func(ctx context.Context) error {
		last := h.Cache()
		pause := time.Duration(last.Bytes) * time.Second / bytesPerSecond
		supervise.Sleep(ctx, max(gather, min(pause, pause-time.Since(last.Saved))))
		return h.Flush()
	})
}

// Flush writes the cache now, if it has changed.
func (h *Hub) Flush() error {
	h.disk.writing.Lock()
	defer h.disk.writing.Unlock()
	h.mu.Lock()
	if !h.disk.dirty || h.disk.refusal != nil {
		h.mu.Unlock()
		return h.disk.refusal
	}
	h.disk.dirty, h.disk.urgent = false, false
	state, summary := h.capture()
	h.mu.Unlock()

	blob, err := state.marshal()
	var size int
	if err == nil {
		size, err = h.Dir.Write(blob)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.disk.dirty = true
		return health.Problemf("check the disk's space; until then a reboot with no server would start an older set of pods", "cannot save the cache: %w", err)
	}
	h.disk.Cache = Cache{Saved: time.Now(), Bytes: size, Objects: summary}
	return nil
}

func (h *Hub) flushIfUrgent() {
	h.mu.Lock()
	urgent := h.disk.urgent
	h.mu.Unlock()
	if urgent {
		_ = h.Flush() // keepSaved tries again, and reports
	}
}
