package datastore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"

	"skerry/internal/health"
)

// Member is one server of an embedded etcd.
type Member struct {
	Name    string `json:"name"`
	PeerURL string `json:"peerURL"`
	Leader  bool   `json:"leader"`
	// Learner is set until a new member has caught up and may vote.
	Learner   bool `json:"learner"`
	Reachable bool `json:"reachable"`
	// Lag is how many log entries the member has yet to apply.
	Lag       uint64 `json:"lag"`
	SizeBytes int64  `json:"sizeBytes"`

	id uint64
}

func (e *Etcd) dial(endpoints []string) (*clientv3.Client, error) {
	secure, err := e.tls().ClientConfig()
	if err != nil {
		return nil, err
	}
	return clientv3.New(clientConfig(endpoints, secure))
}

// ClientURLs lists where the voting members serve clients.
func (e *Etcd) ClientURLs() (urls []string) {
	for _, m := range e.members() {
		if !m.IsLearner {
			urls = append(urls, m.ClientURLs...)
		}
	}
	return urls
}

func (e *Etcd) members() []*membership.Member {
	if server := e.running.Load(); server != nil {
		return server.Cluster().Members()
	}
	return nil
}

// Members asks each member how it is. It needs no quorum.
func (e *Etcd) Members(ctx context.Context) []Member {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	known, server := e.members(), e.running.Load()
	if len(known) == 0 {
		return nil
	}
	committed := server.CommittedIndex()
	members := make([]Member, len(known))
	var wg sync.WaitGroup
	for i, m := range known {
		members[i] = Member{Name: m.Name, PeerURL: m.PeerURLs[0], Leader: m.ID == server.Leader(), Learner: m.IsLearner, id: uint64(m.ID)}
		wg.Go(func() {
			applied, size, err := server.AppliedIndex(), server.Backend().Size(), error(nil)
			if m.ID != server.MemberID() {
				applied, size, err = e.ask(ctx, m.ClientURLs)
			}
			if err == nil {
				members[i].Reachable, members[i].Lag, members[i].SizeBytes = true, committed-min(applied, committed), size
			}
		})
	}
	wg.Wait()
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return members
}

func (e *Etcd) ask(ctx context.Context, urls []string) (applied uint64, size int64, err error) {
	client, err := e.dial(urls)
	if err != nil {
		return 0, 0, err
	}
	defer client.Close()
	status, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
	return status.GetRaftAppliedIndex(), status.GetDbSize(), err
}

// MayRemove refuses to let a member go if the rest would have no quorum.
func MayRemove(members []Member, name string) error {
	leaves, voters, up := false, 0, 0
	var down []string
	for _, m := range members {
		switch {
		case m.Learner:
		case m.Name == name:
			leaves = true
		case m.Reachable:
			voters, up = voters+1, up+1
		default:
			voters, down = voters+1, append(down, m.Name)
		}
	}
	if !leaves || voters == 0 || up > voters/2 {
		return nil
	}
	return health.Problemf("first bring back "+strings.Join(down, " and ")+", or delete the Node of a server that is gone for good",
		"removing server %s would break etcd's quorum: only %d of the other %d are up", name, up, voters)
}

// Remove takes the named member, if there is one, out of the cluster.
func (e *Etcd) Remove(ctx context.Context, name string) error {
	members := e.Members(ctx)
	i := slices.IndexFunc(members, func(m Member) bool { return m.Name == name })
	if err := MayRemove(members, name); err != nil || i < 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := e.running.Load().RemoveMember(ctx, members[i].id)
	if errors.Is(err, membership.ErrIDRemoved) || errors.Is(err, membership.ErrIDNotFound) {
		return nil // another server was quicker
	}
	return err
}
