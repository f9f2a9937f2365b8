package datastore

import (
	"context"

	"github.com/k3s-io/kine/pkg/server"
)

// A turn is a fair lock. A request that is given up leaves its queue, so that
// requests do not pile up in memory behind a stalled disk.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) await(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) end() { <-t }

// oneWriter queues writes. SQLite takes one at a time anyway, but makes the
// others poll with growing sleeps, each on a connection of its own.
type oneWriter struct {
	server.Backend
	turn turn
}

func (w oneWriter) Create(ctx context.Context, key string, value []byte, lease int64) (int64, error) {
	if err := w.turn.await(ctx); err != nil {
		return 0, err
	}
	defer w.turn.end()
	return w.Backend.Create(ctx, key, value, lease)
}

func (w oneWriter) Update(ctx context.Context, key string, value []byte, revision, lease int64) (int64, *server.KeyValue, bool, error) {
	if err := w.turn.await(ctx); err != nil {
		return 0, nil, false, err
	}
	defer w.turn.end()
	return w.Backend.Update(ctx, key, value, revision, lease)
}

func (w oneWriter) Delete(ctx context.Context, key string, revision int64) (int64, *server.KeyValue, bool, error) {
	if err := w.turn.await(ctx); err != nil {
		return 0, nil, false, err
	}
	defer w.turn.end()
	return w.Backend.Delete(ctx, key, revision)
}
