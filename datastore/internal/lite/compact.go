package lite

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// compactionKey is where API servers agree on who compacts. A lone one needs no record of that on disk.
const compactionKey = "compact_rev_key"

// worthSweeping is how many bytes of unused rows it takes to write to the disk for them.
const worthSweeping = 1 << 20

// firstSweep leaves the disk to the start.
const firstSweep = 30 * time.Second

// garbage are the rows that nothing can read any more.
type garbage struct {
	rows  []int64
	bytes int64
	// secret rows do not wait for others: they may be from before a change of keys.
	secret bool
}

func (g *garbage) add(key string, v version) {
	if v.row != 0 {
		g.rows, g.bytes = append(g.rows, v.row), g.bytes+int64(len(key))+int64(v.size)
		g.secret = g.secret || strings.HasPrefix(key, "/registry/secrets/")
	}
}

// Compact drops the history before a revision.
func (s *Store) Compact(ctx context.Context, r *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	if err := s.await(ctx); err != nil {
		return nil, err
	}
	s.compacting.Lock()
	defer s.compacting.Unlock()
	now, err := s.forget(r.Revision)
	if err == nil && (s.garbage.secret || s.garbage.bytes >= worthSweeping) {
		err = s.sweep(ctx)
	}
	return &pb.CompactionResponse{Header: header(now)}, err
}

// sweepSoon is for a machine that is never up until the API server's first compaction.
func (s *Store) sweepSoon(ctx context.Context) {
	select {
	case <-time.After(firstSweep):
		_, _ = s.Compact(ctx, &pb.CompactionRequest{}) // the file reports a failure
	case <-ctx.Done():
	}
}

func (s *Store) forget(before int64) (now int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if before > s.revision {
		return 0, rpctypes.ErrGRPCFutureRev
	}
	s.compacted = max(s.compacted, before)
	s.index.compact(s.compacted, &s.garbage)
	for w := range s.watches {
		w.endIfBehind(s.compacted)
	}
	return s.revision, nil
}

// sweep works in steps, between which others write.
func (s *Store) sweep(ctx context.Context) error {
	// Oldest first: were a deletion's row to go before its key's others, a power cut would bring the key back.
	slices.Sort(s.garbage.rows)
	for len(s.garbage.rows) > 0 {
		step := s.garbage.rows[:min(500, len(s.garbage.rows))]
		if err := cmp.Or(s.file.remove(step), ctx.Err()); err != nil {
			return err
		}
		s.garbage.rows = s.garbage.rows[len(step):]
	}
	s.garbage = garbage{}
	for {
		if more, err := s.file.shrink(); !more || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
	}
}
