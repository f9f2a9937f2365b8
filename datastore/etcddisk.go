package datastore

import (
	"context"
	"fmt"
	"os"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/txn"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"skerry/internal/disk"
	"skerry/internal/supervise"
)

// etcd ends the process at the first write that its disk refuses. This file
// keeps it from trying.

// headroomBytes are allocated beyond the database's end, for writes that are
// under way as the disk fills, and for those that etcd makes by itself.
const headroomBytes = 8 << 20

// At each start etcd allocates a segment of its log. One of the usual 64 MB
// would take all of the space that Skerry has reserved for a start.
func init() { wal.SegmentSizeBytes = 16 << 20 }

func (e *Etcd) checkDisk() error { return e.checkRoom(0) }

func (e *Etcd) checkRoom(bytes int64) error {
	if err := disk.Takes(string(e.Dir), bytes); err != nil {
		return fmt.Errorf("the datastore takes no writes: %w", err)
	}
	return nil
}

// awaitDisk holds back a start that could only end in a crash.
func (e *Etcd) awaitDisk(ctx context.Context, report func(error)) error {
	bytes := wal.SegmentSizeBytes
	if !e.Dir.HasEtcd() {
		bytes *= 2 // the first segment, and the next
	}
	for err := e.checkRoom(bytes); err != nil; err = e.checkRoom(bytes) {
		if report(err); !supervise.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
	}
	return nil
}

// guardDisk refuses writes for a lone member. One of several would be sent the
// others' writes anyway, so it serves until its disk stops it.
func (e *Etcd) guardDisk(ctx context.Context, request any, _ *grpc.UnaryServerInfo, serve grpc.UnaryHandler) (any, error) {
	if isWrite(request) {
		if err := e.checkDisk(); err != nil && len(e.ClientURLs()) <= 1 {
			return nil, status.Error(codes.ResourceExhausted, err.Error())
		}
	}
	return serve(ctx, request)
}

func isWrite(request any) bool {
	switch r := request.(type) {
	case *etcdserverpb.TxnRequest:
		return !txn.IsTxnReadonly(r)
	case *etcdserverpb.PutRequest, *etcdserverpb.DeleteRangeRequest, *etcdserverpb.CompactionRequest, *etcdserverpb.LeaseGrantRequest:
		return true
	}
	return false
}

// keepHeadroom does what it can: not every file system allocates ahead.
func (u *upkeep) keepHeadroom() {
	size := u.server.Backend().Size()
	if size == u.headroomAt {
		return
	}
	if file, err := os.OpenFile(u.Dir.etcdFile(), os.O_WRONLY, 0); err == nil {
		defer file.Close()
		if unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size+headroomBytes) == nil {
			u.headroomAt = size
		}
	}
}
