package datastore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/embed"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
)

var errCatchingUp = health.Passing(health.Problemf("wait; if it lasts, open TCP 2380 between the servers, both ways", "it is catching up with the other members"))

// join gives a member with no data the cluster's, as a learner, and stops it again.
//
// etcd serves once it has applied the log entry that gives its name. A learner
// mostly gets that entry inside a snapshot, misses it, and waits 8 s to try
// again. A second start is quicker.
func (e *Etcd) join(ctx context.Context, config *embed.Config, report func(error)) error {
	for {
		err := e.catchUp(ctx, config, report)
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		if !errors.As(err, new(*health.Problem)) {
			// etcd refuses new members for some seconds after each change.
			err = health.Passing(health.Problemf("open TCP 2379 and 2380 between the servers; if one of them is down, start it or delete its Node", "cannot join etcd: %w", err))
		}
		report(err)
		supervise.Sleep(ctx, time.Second)
	}
}

func (e *Etcd) catchUp(ctx context.Context, config *embed.Config, report func(error)) error {
	member, err := e.startLearner(ctx, config)
	if err != nil {
		return err
	}
	defer stopEtcd(member)
	log.Infof("Joining etcd as a learner")
	for supervise.Sleep(ctx, 50*time.Millisecond) && !supervise.Closed(member.Server.StopNotify()) {
		if self := ownMember(member.Server); self != nil && len(self.ClientURLs) > 0 {
			return e.Dir.endJoining()
		}
		report(errCatchingUp)
	}
	return errors.New("the others dropped this server before it had caught up")
}

func (e *Etcd) startLearner(ctx context.Context, config *embed.Config) (_ *embed.Etcd, err error) {
	config.ClusterState = embed.ClusterStateFlagExisting
	if config.InitialCluster, err = e.takeSeat(ctx); err != nil {
		return nil, err
	}
	if err := e.Dir.beginJoining(); err != nil {
		return nil, err
	}
	return embed.StartEtcd(config)
}

// beginJoining clears whatever a start that was cut short left. The flag stays
// throughout, or what a power cut left of the rest would pass for a member.
func (d Dir) beginJoining() error {
	if err := atomicfile.Write(d.joiningFlag(), nil, 0o600); err != nil {
		return err
	}
	return os.RemoveAll(d.join(etcdFolder, "member"))
}

func (d Dir) endJoining() error {
	return errors.Join(os.Remove(d.joiningFlag()), atomicfile.SyncDir(d.EtcdFolder()))
}

// takeSeat has the cluster add this member, and returns etcd's list of initial members.
func (e *Etcd) takeSeat(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	endpoints, err := e.Join(ctx)
	if err != nil {
		return "", err
	}
	client, err := e.dial(endpoints)
	if err != nil {
		return "", err
	}
	defer client.Close()
	list, err := client.MemberList(ctx)
	if err != nil {
		return "", err
	}
	for _, m := range list.Members {
		switch ours := slices.Contains(m.PeerURLs, e.peerURL()); {
		case m.Name == e.Name, m.Name == "" && ours:
			// A member that has lost its log must not vote again under its old id.
			if _, err := client.MemberRemove(ctx, m.ID); err != nil {
				return "", err
			}
		case ours:
			return "", health.Problemf("run `kubectl delete node "+m.Name+"` if this machine replaces it", "server %s has this machine's address", m.Name)
		}
	}
	added, err := client.MemberAddAsLearner(ctx, []string{e.peerURL()})
	if err != nil {
		return "", err
	}
	initial := []string{e.Name + "=" + e.peerURL()}
	for _, m := range added.Members {
		if m.ID != added.Member.ID {
			initial = append(initial, fmt.Sprintf("%x=%s", m.ID, m.PeerURLs[0])) // only the URLs are compared
		}
	}
	return strings.Join(initial, ","), nil
}
