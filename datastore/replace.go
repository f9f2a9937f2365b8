package datastore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/embed"

	"skerry/internal/atomicfile"
	"skerry/internal/paths"
)

// New data is built in one folder, and counts from the moment that folder gets
// the second name. It gets the third once the old data has been set aside, in a
// folder that it names. So after a power cut, Settle knows how to go on.
const (
	building  = ".building"
	committed = ".committed"
	cleared   = ".cleared"
	oldName   = "old"
)

// privateSocket serves a store that is being read or built. Tests move it.
var privateSocket = paths.RunServer + "/private.sock"

// revisionGap is more writes than a cluster makes between a snapshot and its loss.
const revisionGap = 1_000_000_000

// Content is what a new datastore is made of.
type Content struct {
	// Revision is the one at which the records were read.
	Revision int64
	Records  Records
	// Etcd chooses embedded etcd over SQLite.
	Etcd bool
	// Now is the best known time.
	Now time.Time
}

// Replace gives a stopped server a new datastore, and returns the folder that
// keeps the old one, if there was one. A power cut leaves either, whole.
func (d Dir) Replace(ctx context.Context, c Content) (old string, err error) {
	return d.rebuild(ctx, c.Now, func(staged Dir) error { return staged.load(c, d.lastRevision()) })
}

// Rebuild makes a stopped server the one member of a new etcd, which holds all
// that its SQLite database or its member held. edit may leave records out.
func (d Dir) Rebuild(ctx context.Context, now time.Time, edit func(Records) Records) (old string, err error) {
	return d.rebuild(ctx, now, func(staged Dir) error {
		// Reading a store changes its files, so it reads a copy.
		scratch := Dir(staged.join("copy"))
		defer func() { _ = os.RemoveAll(string(scratch)) }()
		if err := d.copyTo(scratch); err != nil {
			return err
		}
		var source Store = NewSQLite(scratch, privateSocket, false)
		if scratch.HasEtcd() {
			source = loneMember(scratch)
		}
		return Visit(ctx, source, func(error) {}, func(client *Client) error {
			revision, records, err := client.Dump(ctx)
			if err != nil {
				return err
			}
			return staged.load(Content{Revision: revision, Records: edit(records), Etcd: true, Now: now}, 0)
		})
	})
}

// load starts the revisions above any that a client can have seen. The time
// keeps them apart when one snapshot is restored on one machine after another.
func (d Dir) load(c Content, replaced int64) error {
	base := max(max(c.Revision, replaced)+revisionGap, c.Now.UnixMicro())
	records := Without(c.Records, "/registry/health", "/registry/masterleases/", "/registry/peerserverleases/") // these say who runs now
	if c.Etcd {
		return d.loadEtcd(base, records)
	}
	return d.loadSQLite(base, records)
}

// Without leaves out some keys. One that ends in a slash stands for all under it.
func Without(records Records, keys ...string) Records {
	return func(yield func(Record) error) error {
		return records(func(r Record) error {
			if slices.ContainsFunc(keys, func(key string) bool {
				return r.Key == key || strings.HasSuffix(key, "/") && strings.HasPrefix(r.Key, key)
			}) {
				return nil
			}
			return yield(r)
		})
	}
}

func (d Dir) rebuild(ctx context.Context, now time.Time, build func(staged Dir) error) (old string, err error) {
	lock, err := d.lock(ctx)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	staged := Dir(d.join(building))
	defer func() { _ = os.RemoveAll(string(staged)) }()
	if err := errors.Join(d.settle(), os.Mkdir(string(staged), 0o700)); err != nil {
		return "", err
	}
	if err := build(staged); err != nil {
		return "", err
	}
	// The newest has the highest stamp, whatever the clock says.
	stamps, stamp := d.oldStamps(), now.Unix()
	if len(stamps) > 0 {
		stamp = max(stamp, stamps[len(stamps)-1]+1)
	}
	old = oldFolder(stamp)
	if err := errors.Join(os.WriteFile(staged.join(oldName), []byte(old), 0o600), syncTree(string(staged))); err != nil {
		return "", err
	}
	if err := atomicfile.Rename(string(staged), d.join(committed)); err != nil {
		return "", err
	}
	if err := d.settle(); err != nil || !exists(d.join(old)) {
		return "", err
	}
	return d.join(old), nil
}

func oldFolder(stamp int64) string { return fmt.Sprintf("old-%d", stamp) }

// oldStamps lists the replaced datastores, oldest first. One that has been renamed is not among them.
func (d Dir) oldStamps() (stamps []int64) {
	entries, _ := os.ReadDir(string(d)) // then there are none
	for _, entry := range entries {
		if stamp, _ := strconv.ParseInt(strings.TrimPrefix(entry.Name(), "old-"), 10, 64); entry.Name() == oldFolder(stamp) {
			stamps = append(stamps, stamp)
		}
	}
	slices.Sort(stamps)
	return stamps
}

// Settle finishes or undoes a replacement that was cut short.
func (d Dir) Settle(ctx context.Context) error {
	if !slices.ContainsFunc([]string{building, committed, cleared}, func(name string) bool { return exists(d.join(name)) }) {
		return nil
	}
	lock, err := d.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	return d.settle()
}

func (d Dir) settle() error {
	if exists(d.join(committed)) {
		old, err := os.ReadFile(d.join(committed, oldName))
		if err != nil {
			return err
		}
		if err := d.moveTo(Dir(d.join(string(old)))); err != nil {
			return err
		}
		if err := atomicfile.Rename(d.join(committed), d.join(cleared)); err != nil {
			return err
		}
	}
	if err := Dir(d.join(cleared)).moveTo(d); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(d.join(cleared)), os.RemoveAll(d.join(building)))
}

// parts lists the folder's datastore files.
func (d Dir) parts() []string {
	all := []string{sqliteFile, sqliteFile + "-wal", sqliteFile + "-shm", sqliteFile + "-journal", etcdFolder}
	return slices.DeleteFunc(all, func(name string) bool { return !exists(d.join(name)) })
}

func (d Dir) moveTo(to Dir) error {
	for _, name := range d.parts() {
		if err := atomicfile.MkdirAll(string(to), 0o700); err != nil {
			return err
		}
		if err := atomicfile.Rename(d.join(name), to.join(name)); err != nil {
			return err
		}
	}
	return nil
}

func (d Dir) copyTo(to Dir) error {
	for _, name := range d.parts() {
		if name == etcdFolder {
			if err := os.CopyFS(to.EtcdFolder(), os.DirFS(d.EtcdFolder())); err != nil {
				return err
			}
			continue
		}
		from, err := os.Open(d.join(name))
		if err != nil {
			return err
		}
		if err := errors.Join(atomicfile.WriteFrom(to.join(name), from, 0o600), from.Close()); err != nil {
			return err
		}
	}
	return nil
}

func syncTree(root string) error {
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return atomicfile.SyncDir(path) // which syncs a file just as well
	})
}

// loneMember serves a member's data, log included, with no regard for its peers.
type loneMember Dir

func (loneMember) Access() Access { return socketAccess(privateSocket) }

func (m loneMember) Run(ctx context.Context, report func(error)) error {
	config, err := privateConfig(Dir(m), privateSocket, []string{"force-new-cluster=true", "unsafe-no-fsync=true"})
	if err != nil {
		return err
	}
	member, err := embed.StartEtcd(config)
	if err != nil {
		return err
	}
	defer stopEtcd(member)
	select {
	case <-member.Server.ReadyNotify():
		report(nil)
		<-ctx.Done()
	case <-ctx.Done():
	case <-time.After(5 * time.Minute):
		return errors.New("etcd does not start from this data")
	}
	return nil
}
