package lite

import (
	"iter"
	"slices"
	"sort"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/utils/third_party/forked/golang/btree"
)

// A version is what one write made of a key. The zero version is that of a missing key.
type version struct {
	revision int64
	// created and count are etcd's create revision and version. The file keeps
	// neither, so they count from its oldest row of the key.
	created, count int64
	// row is the one that stands for this version in the file. A heartbeat has
	// that of the version before it.
	row       int64
	size, ttl int32
	deleted   bool
	// value is nil if it has to be read from the row.
	value []byte
}

func (v version) exists() bool { return v.revision != 0 && !v.deleted }

// after fills in what follows from the version before.
func (v version) after(before version) version {
	switch {
	case v.deleted:
	case before.exists():
		v.created, v.count = before.created, before.count+1
	default:
		v.created, v.count = v.revision, 1
	}
	return v
}

func (v version) keyValue(key string) *mvccpb.KeyValue {
	return &mvccpb.KeyValue{Key: []byte(key), Value: v.value, ModRevision: v.revision, CreateRevision: v.created, Version: v.count, Lease: int64(v.ttl)}
}

// An entry is a key's history, oldest first. It is never empty.
type entry struct {
	key      string
	versions []version
}

func (e *entry) latest() version { return e.versions[len(e.versions)-1] }

// upTo counts the versions that are no newer than revision.
func (e *entry) upTo(revision int64) int {
	return sort.Search(len(e.versions), func(i int) bool { return e.versions[i].revision > revision })
}

// before returns the version that precedes the one at position i.
func (e *entry) before(i int) version {
	if i == 0 {
		return version{}
	}
	return e.versions[i-1]
}

// A span is etcd's range of keys: with no end, it is one key.
type span struct{ key, end string }

const noEnd = "\x00"

var allKeys = span{end: noEnd}

func under(prefix string) span { return span{prefix, clientv3.GetPrefixRangeEnd(prefix)} }

func (s span) has(key string) bool {
	if s.end == "" {
		return key == s.key
	}
	return key >= s.key && (key < s.end || s.end == noEnd)
}

type index struct{ tree *btree.BTree[*entry] }

func newIndex() index {
	return index{btree.New(32, func(a, b *entry) bool { return a.key < b.key })}
}

func (x index) latest(key string) version {
	if e, ok := x.tree.Get(&entry{key: key}); ok {
		return e.latest()
	}
	return version{}
}

// history counts a key's versions.
func (x index) history(key string) int {
	if e, ok := x.tree.Get(&entry{key: key}); ok {
		return len(e.versions)
	}
	return 0
}

func (x index) in(keys span) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		x.tree.AscendGreaterOrEqual(&entry{key: keys.key}, func(e *entry) bool { return keys.has(e.key) && yield(e) })
	}
}

func (x index) add(key string, v version) *entry {
	e, ok := x.tree.Get(&entry{key: key})
	if !ok {
		e = &entry{key: key}
		x.tree.ReplaceOrInsert(e)
	}
	e.versions = append(e.versions, v.after(e.before(len(e.versions))))
	return e
}

// compact drops the versions that no read at revision or later can see.
func (x index) compact(revision int64, unused *garbage) {
	var gone []*entry
	for e := range x.in(allKeys) {
		drop := e.upTo(revision)
		if e.before(drop).exists() {
			drop--
		}
		for i, v := range e.versions[:drop] {
			if i+1 == len(e.versions) || e.versions[i+1].row != v.row {
				unused.add(e.key, v)
			}
		}
		if drop == len(e.versions) {
			gone = append(gone, e)
		} else if drop > 0 {
			e.versions = slices.Clone(e.versions[drop:])
		}
	}
	for _, e := range gone {
		x.tree.Delete(e)
	}
}
