package datastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"skerry/internal/disk"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
)

const (
	upkeepEvery = 2 * time.Second
	// Defragmenting rewrites the database and pauses its member. So it waits
	// for this much waste, and members take turns.
	worthDefragmenting = 16 << 20
	defragmentTurn     = 20 * time.Second
	// learnerPatience is how long a server that began to join may stay away.
	learnerPatience = 10 * time.Minute
)

// upkeep does for a member what etcd leaves to an operator.
type upkeep struct {
	*Etcd
	server *etcdserver.EtcdServer

	// fullAt is the revision at which making space last failed.
	fullAt int64
	// headroomAt is the size of the database beyond which there is headroom.
	headroomAt   int64
	learnersSeen map[types.ID]time.Time
}

func (e *Etcd) keepUp(ctx context.Context, server *etcdserver.EtcdServer, report func(error)) {
	select {
	case <-server.ReadyNotify():
	case <-ctx.Done():
		return
	}
	u := &upkeep{Etcd: e, server: server, learnersSeen: map[types.ID]time.Time{}}
	lasting := health.WarnIfLasting(report)
	for {
		if err := u.checkDisk(); err != nil { // each of the chores would write
			report(err)
		} else {
			lasting(errors.Join(u.followAddress(ctx), u.answerAlarms(ctx), u.defragment(ctx), u.dropLearners(ctx)))
			u.keepHeadroom()
		}
		if !supervise.Sleep(ctx, upkeepEvery) {
			return
		}
	}
}

// followAddress tells the others where this member now is. It can still dial them.
func (u *upkeep) followAddress(ctx context.Context) error {
	self := ownMember(u.server)
	if self == nil || self.IsLearner || slices.Equal(self.PeerURLs, []string{u.peerURL()}) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	moved := membership.Member{ID: self.ID, RaftAttributes: membership.RaftAttributes{PeerURLs: []string{u.peerURL()}}}
	if _, err := u.server.UpdateMember(ctx, moved); err != nil {
		return fmt.Errorf("cannot tell etcd this server's new address: %w", err)
	}
	return nil
}

func (u *upkeep) answerAlarms(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for _, alarm := range u.server.Alarms() {
		if alarm.Alarm != etcdserverpb.AlarmType_NOSPACE {
			return health.Problemf("restore a snapshot", "etcd reports %s for member %x, and refuses writes", alarm.Alarm, alarm.MemberID)
		}
		if err := u.makeSpace(ctx); err != nil {
			return err
		}
		// A member that is still full raises it again.
		clear := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm}
		if _, err := u.server.Alarm(ctx, clear); err != nil {
			return err
		}
		log.Infof("etcd was full; its history was dropped, and it takes writes again")
	}
	return nil
}

func (u *upkeep) makeSpace(ctx context.Context) error {
	quota := cmp.Or(u.server.Cfg.QuotaBackendBytes, storage.DefaultQuotaBytes)
	if revision := u.server.KV().Rev(); revision != u.fullAt {
		_, err := u.server.Compact(ctx, &etcdserverpb.CompactionRequest{Revision: revision, Physical: true})
		if errors.Is(err, mvcc.ErrCompacted) {
			err = nil
		}
		// A rewrite that cannot free enough would only hold up the deletions that can.
		// Pages count as free two commits after their last use.
		backend := u.server.Backend()
		backend.ForceCommit()
		if backend.ForceCommit(); err == nil && backend.SizeInUse() < quota/10*9 {
			err = u.rewrite()
		}
		if err != nil {
			return fmt.Errorf("etcd is full, and making space failed: %w", err)
		}
		if u.server.Backend().Size() < quota/10*9 {
			return nil
		}
		u.fullAt = revision
	}
	return health.Problemf("delete objects, or raise the limit on every server with --etcd-arg quota-backend-bytes=N",
		"etcd has reached its limit of %d MiB, and takes only deletions", quota>>20)
}

func (u *upkeep) defragment(ctx context.Context) error {
	size := u.server.Backend().Size()
	if waste := size - u.server.Backend().SizeInUse(); waste < max(worthDefragmenting, size/2) {
		return nil
	}
	members := u.members()
	if turn := time.Now().UnixNano() / int64(defragmentTurn); members[turn%int64(len(members))].ID != u.server.MemberID() ||
		MayRemove(u.Members(ctx), u.Name) != nil && len(members) > 2 {
		return nil
	}
	if err := u.rewrite(); err != nil {
		return fmt.Errorf("cannot defragment etcd: %w", err)
	}
	log.Infof("Defragmented etcd from %d to %d MiB", size>>20, u.server.Backend().Size()>>20)
	return nil
}

// rewrite makes a second copy of the database, and then drops the first.
func (u *upkeep) rewrite() error {
	if err := disk.Takes(string(u.Dir), u.server.Backend().SizeInUse()); err != nil {
		return err
	}
	return u.server.Defragment()
}

// dropLearners removes servers that never finished joining. They have no Node to delete.
func (u *upkeep) dropLearners(ctx context.Context) error {
	for _, m := range u.members() {
		if !m.IsLearner || u.server.Leader() != u.server.MemberID() {
			delete(u.learnersSeen, m.ID)
			continue
		}
		if u.learnersSeen[m.ID].IsZero() {
			u.learnersSeen[m.ID] = time.Now()
		}
		if time.Since(u.learnersSeen[m.ID]) < learnerPatience {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		u.learnersSeen[m.ID] = time.Now()
		if _, _, err := u.ask(ctx, m.ClientURLs); err != nil {
			_, err = u.server.RemoveMember(context.WithoutCancel(ctx), uint64(m.ID))
			return err
		}
	}
	return nil
}
