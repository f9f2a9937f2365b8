// Package usage serves metrics.k8s.io from inside the API server. It asks the
// kubelets only when someone asks it.
package usage

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"skerry/server/internal/addon"
)

const (
	// fresh is how often a kubelet itself takes a sample.
	fresh = 10 * time.Second
	// usable is how long a sample stands in for a node that does not answer.
	usable = time.Minute
	// patience is how long a caller waits for one node. A slower answer serves the next caller.
	patience      = 3 * time.Second
	scrapeTimeout = 20 * time.Second
)

// Source gathers the kubelets' figures.
type Source struct {
	Client kubernetes.Interface
	Nodes  corelisters.NodeLister
	Pods   corelisters.PodLister

	mu     sync.Mutex // guards byNode and its entries
	byNode map[string]*sample
}

type sample struct {
	summary *stats.Summary
	got     time.Time
	// asked is when the last scrape began, and done is closed once it has ended.
	asked time.Time
	done  chan struct{}
}

// gather returns the summaries of those nodes that have one.
func (s *Source) gather(ctx context.Context, nodes []*corev1.Node) map[string]*stats.Summary {
	samples := map[string]sample{}
	for _, node := range nodes {
		if addon.IsReady(node) {
			samples[node.Name] = s.refresh(node.Name)
		}
	}
	summaries := map[string]*stats.Summary{}
	for name, waiting := range samples {
		select {
		case <-waiting.done:
		case <-time.After(time.Until(waiting.asked.Add(patience))):
		case <-ctx.Done():
		}
		s.mu.Lock()
		if now := s.byNode[name]; now != nil && time.Since(now.got) < usable {
			summaries[name] = now.summary
		}
		s.mu.Unlock()
	}
	return summaries
}

// refresh begins a scrape unless there has just been one, or one is under way.
func (s *Source) refresh(node string) sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byNode == nil {
		s.byNode = map[string]*sample{}
	}
	known := s.byNode[node]
	if known == nil {
		known = &sample{done: make(chan struct{})}
		close(known.done)
		s.byNode[node] = known
	}
	select {
	case <-known.done:
		if time.Since(known.asked) > fresh {
			known.asked, known.done = time.Now(), make(chan struct{})
			go s.scrape(node, known)
		}
	default:
	}
	return *known
}

func (s *Source) scrape(node string, into *sample) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	var summary stats.Summary
	text, err := s.Client.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy", "stats", "summary").
		Param("only_cpu_and_memory", "true").DoRaw(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && json.Unmarshal(text, &summary) == nil {
		into.summary, into.got = &summary, time.Now()
	}
	close(into.done)
	// Once nobody asks any more, nothing stays in memory.
	time.AfterFunc(usable, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if time.Since(into.asked) >= usable && s.byNode[node] == into {
			delete(s.byNode, node)
		}
	})
}
