package datastore

import (
	"context"
	"strings"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/wal"
)

func TestAStartWaitsForRoomForASegment(t *testing.T) {
	defer func(usual int64) { wal.SegmentSizeBytes = usual }(wal.SegmentSizeBytes)
	wal.SegmentSizeBytes = 1 << 60
	var e Etcd
	e.Dir = Dir(t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var reported error
	if e.awaitDisk(ctx, func(err error) { reported = err; cancel() }) == nil || !strings.Contains(reported.Error(), "is full") {
		t.Errorf("it reported %v", reported)
	}
	if err := e.checkDisk(); err != nil {
		t.Errorf("a write needs no segment, but: %v", err)
	}
}
