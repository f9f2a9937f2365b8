package lite

import (
	"context"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

const (
	// maxWriteBytes is etcd's limit, so that whatever is stored here can move there.
	maxWriteBytes = 3 << 19
	// Heartbeats go to the disk too, once a key's history would take this much memory.
	maxHeartbeatBytes = 1 << 20
	// These bound the writes that share a sync.
	batchWrites, batchBytes = 500, 2 << 20
)

// A write changes one key, if that is as expected.
type write struct {
	key      string
	expected func(version) bool
	next     version
	// renews is the revision of the key to which this write is only a heartbeat.
	renews int64

	// The outcome can be read once done is closed.
	done      chan struct{}
	succeeded bool
	revision  int64
	err       error
}

// A change is a write that has its revision.
type change struct {
	key          string
	before, next version
}

func (c change) isDurable() bool { return c.next.row == c.next.revision }

// Txn serves one form: compare a key, put or delete it, or else perhaps read.
func (s *Store) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	w, result, err := parseTxn(r)
	if err != nil {
		return nil, err
	}
	if hasHeartbeat(w.key) && !w.next.deleted {
		if w.renews, err = s.renewed(ctx, w); err != nil {
			return nil, err
		}
	}
	if err := s.submit(ctx, w); err != nil {
		return nil, err
	}
	reply := &pb.TxnResponse{Header: header(w.revision), Succeeded: w.succeeded}
	if w.succeeded {
		reply.Responses = append(reply.Responses, result)
	} else if len(r.Failure) > 0 {
		found, err := s.Range(ctx, r.Failure[0].GetRequestRange())
		if err != nil {
			return nil, err
		}
		reply.Header, reply.Responses = found.Header, []*pb.ResponseOp{{Response: &pb.ResponseOp_ResponseRange{ResponseRange: found}}}
	}
	return reply, nil
}

func parseTxn(r *pb.TxnRequest) (w *write, result *pb.ResponseOp, err error) {
	if len(r.Compare) != 1 || len(r.Success) != 1 || len(r.Failure) > 1 || len(r.Failure) == 1 && r.Failure[0].GetRequestRange() == nil {
		return nil, nil, errUnsupported
	}
	compare, put, remove := r.Compare[0], r.Success[0].GetRequestPut(), r.Success[0].GetRequestDeleteRange()
	w = &write{key: string(compare.Key), done: make(chan struct{})}
	switch {
	case compare.Result != pb.Compare_EQUAL || len(compare.RangeEnd) > 0 || w.key == "":
		return nil, nil, errUnsupported
	case compare.Target == pb.Compare_MOD:
		w.expected = atRevision(compare.GetModRevision())
	case compare.Target == pb.Compare_VERSION:
		w.expected = func(v version) bool { return v.count == compare.GetVersion() }
	default:
		return nil, nil, errUnsupported
	}
	switch {
	case len(w.key)+len(put.GetValue()) > maxWriteBytes:
		return nil, nil, rpctypes.ErrGRPCRequestTooLarge
	case string(put.GetKey()) == w.key && !put.PrevKv && !put.IgnoreValue && !put.IgnoreLease:
		w.next = version{value: put.Value, size: int32(len(put.Value)), ttl: int32(min(max(put.Lease, 0), math.MaxInt32))}
		return w, &pb.ResponseOp{Response: &pb.ResponseOp_ResponsePut{ResponsePut: &pb.PutResponse{}}}, nil
	case string(remove.GetKey()) == w.key && !remove.PrevKv && len(remove.RangeEnd) == 0:
		w.next = version{deleted: true}
		return w, &pb.ResponseOp{Response: &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: &pb.DeleteRangeResponse{}}}, nil
	}
	return nil, nil, errUnsupported
}

func atRevision(revision int64) func(version) bool {
	return func(v version) bool { return v.exists() && v.revision == revision || !v.exists() && revision == 0 }
}

// renewed returns the key's revision if w is only a heartbeat to it, and otherwise zero.
func (s *Store) renewed(ctx context.Context, w *write) (int64, error) {
	now, err := s.Range(ctx, &pb.RangeRequest{Key: []byte(w.key)})
	if err != nil || len(now.Kvs) == 0 {
		return 0, err
	}
	if kv := now.Kvs[0]; kv.Lease == int64(w.next.ttl) && isHeartbeat(w.key, kv.Value, w.next.value) {
		return kv.ModRevision, nil
	}
	return 0, nil
}

// submit waits in no queue but the channel's, so that writes that are given up
// do not pile up behind a stalled disk.
func (s *Store) submit(ctx context.Context, w *write) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.writes <- w:
	case <-s.stopped:
		return rpctypes.ErrGRPCStopped
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-w.done:
		return w.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// gather adds the writes that have come during the last sync.
func (s *Store) gather(first *write) []*write {
	batch := []*write{first}
	for size := first.next.size; len(batch) < batchWrites && size < batchBytes; {
		select {
		case w := <-s.writes:
			batch, size = append(batch, w), size+w.next.size
		default:
			return batch
		}
	}
	return batch
}

// commit makes the writes durable with one sync, and only then shows and answers them.
func (s *Store) commit(batch []*write) {
	changes := s.stage(batch)
	err := s.save(changes)
	if err == nil {
		s.publish(changes)
	}
	for _, w := range batch {
		w.err = err
		close(w.done)
	}
	// An idle cluster would not notice that its disk has recovered.
	if err == nil && s.file.failing.Load() && s.file.append(nil, s.reserved+1) == nil {
		s.reserved++
	}
}

// stage decides each write. It never reuses a revision: a write that has failed may yet be on the disk.
func (s *Store) stage(batch []*write) (changes []change) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	staged, revision := map[string]version{}, s.revision
	for _, w := range batch {
		before, ok := staged[w.key]
		if !ok {
			before = s.index.latest(w.key)
		}
		if w.succeeded = w.expected(before); w.succeeded && (before.exists() || !w.next.deleted) {
			s.used++
			next := w.next
			revision, next.revision, next.row = s.used, s.used, s.used
			if w.key == compactionKey || before.exists() && w.renews == before.revision && s.index.history(w.key)*int(next.size) < maxHeartbeatBytes {
				next.row = before.row
			}
			staged[w.key] = next.after(before)
			changes = append(changes, change{w.key, before, staged[w.key]})
		}
		w.revision = revision
	}
	return changes
}

func (s *Store) save(changes []change) error {
	var durable []change
	for _, c := range changes {
		if c.isDurable() {
			durable = append(durable, c)
		}
	}
	var reserve int64
	if len(changes) > 0 && s.used > s.reserved {
		reserve = s.used + s.reserveAhead
	} else if len(durable) == 0 {
		return nil
	}
	err := s.file.append(durable, reserve)
	if err == nil {
		s.reserved = max(s.reserved, reserve)
	}
	return err
}

func (s *Store) publish(changes []change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range changes {
		s.revision = c.next.revision
		s.apply(c.key, c.withoutSavedValues().next)
		for w := range s.watches {
			if w.keys.has(c.key) {
				w.enqueue(c)
			}
		}
	}
}

func (c change) withoutSavedValues() change {
	if c.isDurable() {
		c.next.value = nil
	}
	if c.before.row == c.before.revision {
		c.before.value = nil
	}
	return c
}

// saveHeartbeats lets an orderly stop lose nothing.
func (s *Store) saveHeartbeats() error {
	values := map[int64][]byte{}
	s.mu.RLock()
	for e := range s.index.in(allKeys) {
		if v := e.latest(); v.value != nil && v.row != 0 {
			values[v.row] = v.value
		}
	}
	s.mu.RUnlock()
	return s.file.overwrite(values)
}
