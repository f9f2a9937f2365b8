package main

import (
	"context"
	"errors"
	"time"
)

func (t *trial) idleServer(ctx context.Context, s subject) error {
	return withCopy(ctx, s, func(s subject) error {
		return withServer(ctx, s, func(srv *server) error {
			held, err := t.settledMemory(ctx, srv.host, srv.works)
			if err != nil {
				return err
			}
			t.recordMemory(held, serverMemory, serverPSS)
			t.record(serverFiles, held.files)
			rates, err := t.countIdle(ctx, srv.host)
			if err := errors.Join(err, srv.works(ctx)); err != nil {
				return err
			}
			t.record(serverCPU, rates.cpuPercent)
			t.record(serverWrites, rates.kibPerMinute)
			return nil
		})
	})
}

// settledMemory lets the host rest, and reads its memory if it then still works.
func (t *trial) settledMemory(ctx context.Context, h *host, works func(context.Context) error) (memory, error) {
	if err := t.rest(ctx, t.settle); err != nil {
		return memory{}, err
	}
	held, err := readMemory(h)
	return held, errors.Join(err, works(ctx))
}

func (t *trial) recordMemory(held memory, anonymous, total measure) {
	t.results.update(t.name, func(o *outcome) { o.Processes = held.byProgram })
	t.record(anonymous, held.anonymous)
	t.record(total, held.total)
}

type idleRates struct{ cpuPercent, kibPerMinute float64 }

// countIdle counts writes over the whole window, and CPU time over those parts
// of it in which no other job is busy: on busy cores, the same work takes another time.
func (t *trial) countIdle(ctx context.Context, h *host) (idleRates, error) {
	const slice = 2 * time.Second
	before, err := flushedWrites(ctx, h)
	if err != nil {
		return idleRates{}, err
	}
	began := time.Now()
	var quiet cost
	for time.Since(began) < t.window || quiet.wall < t.window/2 {
		t.machine.RLock()
		part, err := costOf(h, func() error { return sleep(ctx, slice) })
		t.machine.RUnlock()
		if err != nil {
			return idleRates{}, err
		}
		quiet.wall, quiet.cpu = quiet.wall+part.wall, quiet.cpu+part.cpu
	}
	after, err := flushedWrites(ctx, h)
	return idleRates{100 * quiet.cpu.Seconds() / quiet.wall.Seconds(), float64(after-before) / 1024 / time.Since(began).Minutes()}, err
}

// flushedWrites flushes first, which puts each write in the window in which it was made.
func flushedWrites(ctx context.Context, h *host) (int64, error) {
	if err := h.sync(ctx); err != nil {
		return 0, err
	}
	return h.BytesWritten()
}
