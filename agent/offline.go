package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	apiruntime "k8s.io/apimachinery/pkg/runtime"

	"skerry/agent/internal/cri"
	"skerry/agent/internal/hub"
	"skerry/agent/internal/link"
	"skerry/agent/internal/onsite"
	"skerry/agent/internal/peers"
	"skerry/agent/internal/sealed"
	"skerry/embed/kubelet"
	"skerry/internal/gossip"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

// How long a starting node waits for its link, and then for the list of its
// pods, before it starts those in its cache.
const (
	linkWait = 1500 * time.Millisecond
	listWait = 10 * time.Second
)

// openHub reads the cache, and serves it to the components and to people on site.
func (n *node) openHub() error {
	key, err := os.ReadFile(n.identity.Client().Key())
	if err != nil {
		return err
	}
	_, neverRan := os.Stat(paths.RunSettings)
	var damage error
	n.hub, damage = hub.New(hub.Options{
		Node: n.Node.Name, Owner: fmt.Sprintf("%s %x", n.Node.Name, sha256.Sum256(key)),
		Dir: sealed.Dir(n.DataDir.Join("agent", "cache")), SecretsOnDisk: !n.Node.DisableSecretCache, Booted: neverRan != nil,
		Addresses: slices.Concat(n.NodeIPs, n.Node.ExternalIPs), Mounting: n.prepareVolume,
		Connect: func(ctx context.Context) (hub.Session, error) { return n.link.Await(ctx) },
		Uses: func(o apiruntime.Object) (refs []hub.Ref) {
			kubelet.VisitUses(o, func(resource, namespace, name string) {
				refs = append(refs, hub.Ref{Resource: resource, Namespace: namespace, Name: name})
			})
			return refs
		},
	})
	if damage != nil {
		log.Warnf("%v", damage)
	}
	n.runtime.memory = n.hub
	n.runtime.offline = func() bool { return !n.link.Status().Connected }
	n.runtime.depots, n.runtime.holders = n.depots(), n.holders
	view := onsite.View{Node: n.Node.Name, Pods: n.hub.Pods, Table: kubelet.PodTable, Runtime: n.runtime.endpoint()}
	return errors.Join(hub.Listen(kubeconfigFile, n.hub), hub.Listen(paths.LocalKubeconfig, view.Handler()))
}

func (n *node) runHub(ctx context.Context, report func(error)) error {
	go n.nodes.Informer().RunWithContext(ctx)
	go n.documents.Informer().RunWithContext(ctx)
	go func() {
		// Nothing can have moved a server's own pods while that server was down.
		if n.Issue == nil && supervise.Sleep(ctx, linkWait) && n.link.Status().Connected {
			supervise.Sleep(ctx, listWait)
		}
		n.hub.StartOffline()
	}()
	return n.hub.Run(ctx, report)
}

// linkFailed spares the node the rest of its wait. A revoked node's pods have
// been deleted, which it has no other way to learn.
func (n *node) linkFailed(revoked bool) {
	if revoked {
		n.hub.Forget()
		go n.stopRevokedPods()
	}
	n.hub.StartOffline()
}

// stopRevokedPods does it for a kubelet that, with no Node, never gets so far.
// The runtime may still be starting.
func (n *node) stopRevokedPods() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	for supervise.Sleep(ctx, time.Second) {
		err := n.runtime.stopPods(ctx, func(*cri.Sandbox) bool { return true })
		if err == nil {
			return
		}
		log.Debugf("Stopping the pods of a deleted Node: %v", err)
	}
}

func (n *node) peers() peers.Peers {
	return peers.Peers{Identity: n.identity, Node: n.nodes.Lister().Get}
}

// publishKey tells peers which key has this node's name.
func (n *node) publishKey(ctx context.Context, self *corev1.Node) error {
	key, err := n.peers().OwnKey()
	if err != nil {
		return err
	}
	return n.annotate(ctx, self, peers.KeyAnnotation, key)
}

func (n *node) otherNodes() []*corev1.Node {
	nodes, _ := n.nodes.Lister().List(labels.Everything()) // a cache cannot fail
	return slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return node.Name == n.Node.Name })
}

// runPeers opens the peer port once there is another node.
func (n *node) runPeers(ctx context.Context, report func(error)) error {
	offer := peers.Offer{ReadyPods: n.hub.ReadyPods, Images: sharedImages{n.runtime}, Server: func() (string, bool) {
		status := n.link.Status()
		return status.Server, status.Direct()
	}}
	watch := peers.Watch{Nodes: n.hub.PeersToAsk, Ping: n.pool.Ping, Report: n.hub.SetPeers}
	serving := false
	return supervise.Reconcile(ctx, n.nodesChanged, time.Hour, report, func(ctx context.Context) error {
		if serving || len(n.otherNodes()) == 0 {
			return nil
		}
		if err := n.peers().Serve(ctx, offer); err != nil {
			return health.Warning(health.Problemf("free the port; only relaying, islands and sharing images need it", "cannot serve other nodes: %w", err))
		}
		serving = true
		go n.peers().Probe(ctx, watch)
		go n.advertiseImages(ctx)
		return nil
	})
}

// relays picks the peers to borrow a link from: those that say they have one,
// and in case gossip is blocked, a few others.
func (n *node) relays() (relays []link.Relay) {
	const linked, guessed = 2, 2
	if n.Issue != nil {
		return nil
	}
	heard := n.pool.Peers()
	nodes := n.otherNodes()
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	var likely, others []link.Relay
	for _, node := range nodes {
		relay := link.Relay{Name: node.Name, Dial: func(ctx context.Context) (net.Conn, error) { return n.peers().Relay(ctx, node) }}
		if slices.ContainsFunc(heard, func(p gossip.Peer) bool { return p.Name == node.Name && p.Alive && p.Linked }) {
			likely = append(likely, relay)
		} else {
			others = append(others, relay)
		}
	}
	return append(likely[:min(len(likely), linked)], others[:min(len(others), guessed)]...)
}

// publishGrace tells the server this node's own grace. A server's is the
// cluster's default, and needs no telling.
func (n *node) publishGrace(ctx context.Context, self *corev1.Node) error {
	if n.Issue != nil {
		return nil
	}
	return n.annotate(ctx, self, wire.GraceAnnotation, string(n.Node.OfflineGrace))
}
