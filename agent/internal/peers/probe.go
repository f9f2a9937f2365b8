package peers

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/internal/supervise"
)

const (
	probeEvery   = time.Second
	probeTimeout = 3 * time.Second
	// deadAfter is how long a peer must have been silent.
	deadAfter = 6 * time.Second
)

// Watch keeps asking peers which of their pods are ready.
type Watch struct {
	// Nodes lists the peers to ask just now.
	Nodes func() []*corev1.Node
	// Ping is a second way to hear from a node, in case its port is blocked.
	Ping func(node string) bool
	// Report receives the ready pods of each peer that answers, and none for
	// each that is dead. One that lives but cannot be asked is left out.
	Report func(map[string][]types.UID)
}

// probe is what is known of one peer.
type probe struct {
	client    *http.Client
	node      *corev1.Node
	lastHeard time.Time
	ready     []types.UID
	known     bool
}

// Probe runs w until ctx ends.
func (p Peers) Probe(ctx context.Context, w Watch) {
	probes := map[string]*probe{}
	for supervise.Sleep(ctx, probeEvery) {
		previous := probes
		probes = map[string]*probe{}
		var wg sync.WaitGroup
		for _, node := range w.Nodes() {
			one := previous[node.Name]
			if one == nil {
				one = &probe{lastHeard: time.Now()}
			}
			if one.node != node { // its addresses may be new
				one.node, one.client = node, p.client(node)
			}
			probes[node.Name] = one
			wg.Go(func() { one.ask(ctx, w.Ping) })
		}
		wg.Wait()
		ready := map[string][]types.UID{}
		for name, one := range probes {
			if one.known {
				ready[name] = one.ready
			}
		}
		w.Report(ready)
	}
}

func (p Peers) client(node *corev1.Node) *http.Client {
	return &http.Client{Timeout: probeTimeout, Transport: &http.Transport{
		IdleConnTimeout: 10 * time.Second,
		DialTLSContext:  func(ctx context.Context, _, _ string) (net.Conn, error) { return p.dial(ctx, node) },
	}}
}

func (p *probe) ask(ctx context.Context, ping func(string) bool) {
	pinged := make(chan bool, 1)
	if time.Since(p.lastHeard) > 2*probeEvery || !p.known {
		go func() { pinged <- ping(p.node.Name) }()
	} else {
		pinged <- false
	}
	ready, err := p.fetch(ctx)
	switch {
	case err == nil:
		p.lastHeard, p.ready, p.known = time.Now(), ready, true
	case <-pinged:
		p.lastHeard, p.known = time.Now(), false
	case time.Since(p.lastHeard) > deadAfter:
		p.ready, p.known = nil, true
	}
}

func (p *probe) fetch(ctx context.Context) (ready []types.UID, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://peer"+readyRoute, nil)
	if err != nil {
		return nil, err
	}
	resp, err := p.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(body, &ready)
	return ready, err
}
