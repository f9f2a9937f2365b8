package lite

import (
	"cmp"
	"context"
	"errors"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// Range reads keys in their order.
func (s *Store) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	if r.SortOrder == pb.RangeRequest_DESCEND || r.SortTarget != pb.RangeRequest_KEY ||
		cmp.Or(r.MinModRevision, r.MaxModRevision, r.MinCreateRevision, r.MaxCreateRevision) != 0 {
		return nil, errUnsupported
	}
	for {
		if err := s.await(ctx); err != nil {
			return nil, err
		}
		reply, missing, err := s.find(r)
		if err != nil {
			return nil, err
		}
		at := reply.Header.Revision
		if r.Revision > 0 {
			at = r.Revision
		}
		if err := s.fill(ctx, missing, at); !errors.Is(err, rpctypes.ErrGRPCCompacted) {
			return reply, err
		}
	}
}

// unread are values that are still to be read from the file.
type unread struct {
	rows []int64
	into []*mvccpb.KeyValue
}

func (u *unread) keyValue(key string, v version) *mvccpb.KeyValue {
	kv := v.keyValue(key)
	if v.value == nil && v.size > 0 {
		u.rows, u.into = append(u.rows, v.row), append(u.into, kv)
	}
	return kv
}

func (s *Store) find(r *pb.RangeRequest) (reply *pb.RangeResponse, missing unread, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	at := r.Revision
	switch {
	case at <= 0:
		at = s.revision
	case at < s.compacted:
		return nil, missing, rpctypes.ErrGRPCCompacted
	case at > s.revision:
		return nil, missing, rpctypes.ErrGRPCFutureRev
	}
	reply = &pb.RangeResponse{Header: header(s.revision)}
	keys := span{string(r.Key), string(r.RangeEnd)}
	total := s.countRest(keys, at)
	for e := range s.index.in(keys) {
		v := e.before(e.upTo(at))
		if !v.exists() {
			continue
		}
		switch reply.Count++; {
		case r.CountOnly:
		case r.Limit > 0 && reply.Count > r.Limit:
			reply.More = true
		case r.KeysOnly:
			v.value = nil
			reply.Kvs = append(reply.Kvs, v.keyValue(e.key))
		default:
			reply.Kvs = append(reply.Kvs, missing.keyValue(e.key, v))
		}
		if reply.More && total > 0 {
			reply.Count = total
			break
		}
	}
	if reply.More {
		s.pageEnds.Add(pageEnd{span{string(reply.Kvs[r.Limit-1].Key), keys.end}, at}, reply.Count-r.Limit+1)
	}
	return reply, missing, nil
}

// A pageEnd is what a list has from the last key of a page on. Were each
// page to count the rest again, a long list would take quadratic time.
type pageEnd struct {
	rest     span
	revision int64
}

// countRest is zero for a request that is not for the page after a recent one.
func (s *Store) countRest(keys span, revision int64) int64 {
	last, after := strings.CutSuffix(keys.key, "\x00")
	count, known := s.pageEnds.Get(pageEnd{span{last, keys.end}, revision})
	switch {
	case !known:
		return 0
	case after:
		return count.(int64) - 1
	}
	return count.(int64)
}

// fill reads values that were current at the given revision or later. A compaction may overtake it.
func (s *Store) fill(ctx context.Context, u unread, at int64) error {
	const chunk = 128 // others read in between
	for from := 0; from < len(u.rows); from += chunk {
		err := cmp.Or(ctx.Err(), s.file.read(u.rows[from:min(from+chunk, len(u.rows))], func(i int, value []byte) { u.into[from+i].Value = value }))
		if errors.Is(err, errNoRow) && at < s.compactedRevision() {
			return rpctypes.ErrGRPCCompacted
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) compactedRevision() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.compacted
}

func header(revision int64) *pb.ResponseHeader { return &pb.ResponseHeader{Revision: revision} }
