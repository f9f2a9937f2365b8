package lite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
)

// A fact is one write, as the model knows it. A deletion has no value.
type fact struct {
	key, value, before string
	revision           int64
}

// model is the list of all writes since the start.
type model struct {
	*site
	random         *rand.Rand
	start          map[string]fact
	log            []fact
	durable        map[string]string
	now, compacted int64
	holders        map[string]int
}

var modelKeys = []string{"/a/1", "/a/2", "/a/3", "/b/1", "/b/2", "/registry/leases/x/1", "/registry/leases/x/2"}

func (m *model) at(revision int64) map[string]fact {
	state := maps.Clone(m.start)
	for _, f := range m.log {
		if f.revision <= revision {
			state[f.key] = f
		}
	}
	maps.DeleteFunc(state, func(_ string, f fact) bool { return f.value == "" })
	return state
}

// write makes several writes at once, some of them to the same key, and some with a stale revision.
func (m *model) write() {
	state := m.at(m.now)
	type attempt struct {
		fact
		expected  int64
		holder    int
		succeeded bool
	}
	attempts := make([]attempt, 1+m.random.IntN(4))
	var all sync.WaitGroup
	for i := range attempts {
		a := &attempts[i]
		a.key = modelKeys[m.random.IntN(len(modelKeys))]
		a.before, a.expected, a.holder = state[a.key].value, state[a.key].revision, m.holders[a.key]+m.random.IntN(5)/4
		if a.value = strings.Repeat(fmt.Sprint(m.random.Int()), 1+m.random.IntN(8)*m.random.IntN(2000)); hasHeartbeat(a.key) {
			a.value = string(lease(fmt.Sprint(a.holder), m.now+int64(i)))
		}
		if a.before != "" && m.random.IntN(5) == 0 {
			a.value = ""
		}
		if a.before != "" && m.random.IntN(6) == 0 {
			a.expected--
		}
		all.Go(func() {
			if a.value == "" {
				reply, err := m.client.OptimisticDelete(m.Context(), a.key, a.expected, kubernetes.DeleteOptions{GetOnFailure: true})
				a.succeeded, a.revision = reply.Succeeded && err == nil, reply.Revision
			} else {
				reply, err := m.client.OptimisticPut(m.Context(), a.key, []byte(a.value), a.expected, kubernetes.PutOptions{GetOnFailure: true})
				a.succeeded, a.revision = reply.Succeeded && err == nil, reply.Revision
			}
		})
	}
	all.Wait()
	slices.SortFunc(attempts, func(a, b attempt) int { return cmp.Compare(a.revision, b.revision) })
	won := map[string]bool{}
	for _, a := range attempts {
		if !a.succeeded {
			continue
		}
		if a.expected != state[a.key].revision || won[a.key] || a.revision <= m.now {
			m.Fatalf("a write to %s at %d succeeded with revision %d, after %d", a.key, a.expected, a.revision, m.now)
		}
		if !hasHeartbeat(a.key) || a.before == "" || a.value == "" || a.holder != m.holders[a.key] {
			m.durable[a.key] = a.value
		}
		won[a.key], m.now, m.log, m.holders[a.key] = true, a.revision, append(m.log, a.fact), a.holder
	}
	for _, a := range attempts {
		if a.expected == state[a.key].revision && !won[a.key] {
			m.Fatalf("no write to %s succeeded", a.key)
		}
	}
}

func (m *model) someRevision() int64 { return m.compacted - 1 + m.random.Int64N(m.now-m.compacted+2) }

func (m *model) somePrefix() string { return []string{"/", "/a/", "/registry/"}[m.random.IntN(3)] }

func (m *model) list() {
	prefix, at, limit := m.somePrefix(), max(m.someRevision(), 1), m.random.IntN(4)
	reply, err := m.client.List(m.Context(), prefix, kubernetes.ListOptions{Revision: at, Limit: int64(limit)})
	if errors.Is(err, rpctypes.ErrCompacted) != (at < m.compacted) {
		m.Fatalf("a list at %d, with %d compacted, gave %v", at, m.compacted, err)
	} else if at < m.compacted {
		return
	}
	var got, want []fact
	for _, kv := range reply.Kvs {
		got = append(got, fact{key: string(kv.Key), value: string(kv.Value), revision: kv.ModRevision})
	}
	for _, key := range modelKeys {
		if f, ok := m.at(at)[key]; ok && strings.HasPrefix(key, prefix) {
			want = append(want, fact{key: key, value: f.value, revision: f.revision})
		}
	}
	if err != nil || reply.Count != int64(len(want)) || reply.Revision != m.now || !slices.Equal(got, want[:min(len(want), cmp.Or(limit, len(want)))]) {
		m.Fatalf("%s at %d has %d of %d keys, which differ from the model's %d: %v", prefix, at, len(got), reply.Count, len(want), err)
	}
	// Each further page starts at the last key, or just after it.
	for overlap := m.random.IntN(2); limit > overlap && len(want) > limit; {
		from := want[limit-1].key + "\x00"[overlap:]
		want = want[limit-overlap:]
		reply, err := m.client.List(m.Context(), prefix, kubernetes.ListOptions{Revision: at, Limit: int64(limit), Continue: from})
		if m.check(err); reply.Count != int64(len(want)) || len(reply.Kvs) != min(limit, len(want)) || string(reply.Kvs[0].Key) != want[0].key {
			m.Fatalf("the page from %q counts %d keys, and the model %d", from, reply.Count, len(want))
		}
	}
}

// watch begins in the past, and reads only after more has been written.
func (m *model) watch() {
	prefix, after := m.somePrefix(), max(m.someRevision(), 1)
	ctx, cancel := context.WithTimeout(m.Context(), time.Minute)
	defer cancel()
	replies := m.client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithRev(after+1))
	if after < m.compacted {
		if reply := <-replies; !errors.Is(reply.Err(), rpctypes.ErrCompacted) {
			m.Fatalf("a watch from after %d, with %d compacted, gave %v", after, m.compacted, reply.Err())
		}
		return
	}
	for range m.random.IntN(4) * m.random.IntN(12) {
		m.write()
	}
	m.check(m.client.RequestProgress(ctx))
	var got []fact
	for reached := after; reached < m.now; {
		reply, open := <-replies
		if m.check(reply.Err()); !open || reply.Header.Revision <= reached {
			m.Fatalf("after %d, the watch gave %v", reached, reply.Header)
		}
		for _, e := range reply.Events {
			if e.IsCreate() != (e.PrevKv == nil) || (e.Type == clientv3.EventTypeDelete) != (e.Kv.Value == nil) {
				m.Fatalf("the event at %d is of the wrong type", e.Kv.ModRevision)
			}
			got = append(got, fact{string(e.Kv.Key), string(e.Kv.Value), string(e.PrevKv.GetValue()), e.Kv.ModRevision})
		}
		reached = reply.Header.Revision
	}
	want := slices.DeleteFunc(slices.Clone(m.log), func(f fact) bool { return f.revision <= after || !strings.HasPrefix(f.key, prefix) })
	if !slices.Equal(got, want) {
		m.Fatalf("the watch of %s after %d has %d events, which differ from the model's %d", prefix, after, len(got), len(want))
	}
}

func (m *model) compact() {
	m.compacted = max(m.compacted, m.someRevision())
	_, err := m.client.Compact(m.Context(), m.compacted)
	m.check(err)
}

// restart wants every durable write, and after an orderly stop every heartbeat too.
func (m *model) restart(crash bool) {
	before := m.at(m.now)
	if !crash {
		for key, f := range before {
			m.durable[key] = f.value
		}
	}
	m.site = m.reopen(crash)
	reply, err := m.client.List(m.Context(), "/", kubernetes.ListOptions{})
	if m.check(err); reply.Revision < m.now || len(m.log) > 0 && reply.Revision == m.now || len(reply.Kvs) != len(before) {
		m.Fatalf("%d keys at revision %d became %d at %d", len(before), m.now, len(reply.Kvs), reply.Revision)
	}
	m.start, m.log, m.now, m.compacted = map[string]fact{}, nil, reply.Revision, reply.Revision
	for _, kv := range reply.Kvs {
		key := string(kv.Key)
		if was := before[key].revision; string(kv.Value) != m.durable[key] || kv.ModRevision < was || kv.ModRevision != was && !hasHeartbeat(key) {
			m.Fatalf("%s was at revision %d, and is at %d or has the wrong value", key, was, kv.ModRevision)
		}
		m.start[key] = fact{key: key, value: string(kv.Value), revision: kv.ModRevision}
	}
}

func TestStoreFollowsAModel(t *testing.T) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &model{site: newSite(t), random: rand.New(rand.NewPCG(seed, 1)), start: map[string]fact{}, durable: map[string]string{}, holders: map[string]int{}, now: 1, compacted: 1}
			for range 150 {
				switch n := m.random.IntN(20); {
				case n < 8:
					m.write()
				case n < 13:
					m.list()
				case n < 15:
					m.watch()
				case n < 18:
					m.compact()
				default:
					m.restart(n == 18)
				}
			}
		})
	}
}
