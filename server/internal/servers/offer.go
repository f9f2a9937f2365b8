package servers

import (
	"bytes"
	"context"
	"errors"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"skerry/datastore"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/server/internal/keyring"
)

// AgentRecordSuffix ends the name of the Secret that records an agent's join.
const AgentRecordSuffix = ".join.skerry"

// Offer is what a machine needs to become one of a cluster's servers.
type Offer struct {
	// Keys is the sealed ring. It is empty where no cluster has begun.
	Keys    []byte   `json:"keys"`
	Servers []Server `json:"servers"`
	// AgentHasName is set if the newcomer's name is taken by an agent.
	AgentHasName bool `json:"agentHasName"`
	// Etcd lists the client URLs of an embedded etcd.
	Etcd []string `json:"etcd"`
}

// ReadOffer gathers the offer to a newcomer.
func ReadOffer(ctx context.Context, store *datastore.Client, name string) (Offer, error) {
	keys, errKeys := store.Get(ctx, keyring.StoreKey)
	agent, errAgent := store.Get(ctx, "/registry/secrets/kube-system/"+name+AgentRecordSuffix)
	all, err := List(ctx, store)
	return Offer{Keys: keys.Value, Servers: all, AgentHasName: agent.Revision != 0}, errors.Join(errKeys, errAgent, err)
}

// Accept opens the cluster's keys, if the newcomer fits in.
func (o Offer) Accept(s *config.Settings, key keyring.ServerKey, kubernetes string, passwords ...string) (*keyring.Ring, error) {
	sealed, err := keyring.ParseSealed(o.Keys)
	if err != nil {
		return nil, err
	}
	ring, err := sealed.Open(key, passwords...)
	if err != nil {
		return nil, supervise.BadSettings(health.Problemf("give --token the content of server/token on one of the cluster's servers", "%w", err))
	}
	taken := o.AgentHasName
	for _, other := range o.Servers {
		if other.Name == s.Node.Name {
			taken = taken || !bytes.Equal(other.Key, key.Public())
		} else if err := errors.Join(SharedSettings(s, ring).mustMatch(other), checkVersion(kubernetes, other)); err != nil {
			return nil, supervise.BadSettings(err)
		}
	}
	if taken {
		return nil, supervise.BadSettings(health.Problemf("choose another --node-name; or, if this machine replaces that one, run `kubectl delete node "+s.Node.Name+"` first",
			"the node name %q is taken by another machine", s.Node.Name))
	}
	return ring, nil
}

// checkVersion applies Kubernetes' rule: servers are within one minor version of each other.
func checkVersion(own string, other Server) error {
	a, errA := utilversion.ParseGeneric(own)
	b, errB := utilversion.ParseGeneric(other.Kubernetes)
	if errA != nil || errB != nil || a.Major() != b.Major() || a.Minor() > b.Minor()+1 || b.Minor() > a.Minor()+1 {
		return health.Problemf("run the same release on both", "this server's version, Kubernetes %s, is incompatible with the %s of server %s", own, other.Kubernetes, other.Name)
	}
	return nil
}
