package datastore

import (
	"context"

	"go.etcd.io/etcd/server/v3/embed"
)

// found starts the first member of a new cluster. etcd makes its log before it
// lists itself there, and a power cut between the two leaves a cluster of nobody.
// So the member counts as joining until it has served.
func (e *Etcd) found(ctx context.Context, config *embed.Config) (*embed.Etcd, error) {
	if exists(e.Dir.etcdFile()) && !exists(e.Dir.joiningFlag()) {
		return embed.StartEtcd(config) // it has lost its log, and what remains is not ours to clear
	}
	if err := e.Dir.beginJoining(); err != nil {
		return nil, err
	}
	member, err := embed.StartEtcd(config)
	if err != nil {
		return nil, err
	}
	select {
	case <-member.Server.ReadyNotify():
		err = e.Dir.endJoining()
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		stopEtcd(member)
		return nil, err
	}
	return member, nil
}
