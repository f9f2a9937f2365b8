package datastore

import (
	"bytes"
	"context"
	"errors"

	"github.com/k3s-io/kine/pkg/server"
)

// exactCreate reads back the revision of a new key. For a key that once was
// deleted, kine answers with the latest revision that it has heard of, which
// may be another write's.
type exactCreate struct{ server.Backend }

func (b exactCreate) Create(ctx context.Context, key string, value []byte, lease int64) (int64, error) {
	revision, err := b.Backend.Create(ctx, key, value, lease)
	if err != nil || b.wrote(ctx, key, value, revision) {
		return revision, err
	}
	_, now, err := b.Get(ctx, key, 0, true)
	if err == nil && now != nil && b.wrote(ctx, key, value, now.CreateRevision) {
		return now.CreateRevision, nil
	}
	return 0, errors.Join(errors.New("cannot confirm that "+key+" was created"), err)
}

func (b exactCreate) wrote(ctx context.Context, key string, value []byte, revision int64) bool {
	_, kv, err := b.Get(ctx, key, revision, false)
	return err == nil && kv != nil && kv.ModRevision == revision && bytes.Equal(kv.Value, value)
}
