package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/harness"
)

// fleet is a Skerry server with two agents.
type fleet struct {
	method
	*lan
	binary string
	client kubernetes.Interface
	// agent is the one measured, and runs the web pod.
	server, agent, peer *host
	serviceURL          string
}

// measureAgents takes one fleet through each stage in turn.
func (m method) measureAgents(ctx context.Context, binary string) (figures []figure, err error) {
	err = withLAN(func(l *lan) error {
		f := &fleet{method: m, lan: l, binary: binary}
		if err := f.startServer(ctx); err != nil {
			return err
		}
		for _, stage := range []func(context.Context) ([]figure, error){f.join, f.idle, f.reconnect, f.bootOffline} {
			more, err := stage(ctx)
			if err != nil {
				return err
			}
			figures = append(figures, more...)
		}
		return nil
	})
	return figures, err
}

func (f *fleet) startServer(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	if f.server, err = f.newHost(hostName, []string{f.binary}); err != nil {
		return err
	}
	if err := f.server.launch(f.binary, "server"); err != nil {
		return err
	}
	if f.client, err = f.server.connect(ctx, harness.Kubeconfig); err != nil {
		return err
	}
	return f.awaitReady(ctx, f.server)
}

// join times one new agent after another, and keeps the last two.
func (f *fleet) join(ctx context.Context) ([]figure, error) {
	var starts []time.Duration
	for len(starts) < max(f.starts, 2) {
		if f.peer != nil {
			if err := errors.Join(f.remove(f.peer), f.client.CoreV1().Nodes().Delete(ctx, f.peer.Name, metav1.DeleteOptions{})); err != nil {
				return nil, err
			}
		}
		h, err := f.newHost(fmt.Sprint("agent-", len(starts)+1), []string{f.binary})
		if err != nil {
			return nil, err
		}
		took, err := f.startAgent(ctx, h)
		if err != nil {
			return nil, err
		}
		log.Printf("agent: Ready after %.2f s", took.Seconds())
		starts, f.peer, f.agent = append(starts, took), f.agent, h
	}
	return []figure{{"Empty disk to Ready, s", medianSeconds(starts), 5}}, nil
}

func (f *fleet) startAgent(ctx context.Context, h *host) (time.Duration, error) {
	token, err := os.ReadFile(f.server.Path(harness.TokenFile))
	if err := errors.Join(err, h.addWebImage(harness.ImagesDir), h.sync(ctx)); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := h.launch(f.binary, "agent", "--server=https://"+hostIP+":6443", "--token="+strings.TrimSpace(string(token))); err != nil {
		return 0, err
	}
	err = f.awaitReady(ctx, h)
	return time.Since(began), err
}

func (f *fleet) awaitReady(ctx context.Context, h *host) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	return poll(ctx, "the Node "+h.Name, func() error {
		node, err := f.client.CoreV1().Nodes().Get(ctx, h.Name, metav1.GetOptions{})
		if err == nil && !harness.IsNodeReady(node) {
			err = errors.New("it is not Ready")
		}
		return err
	})
}

// idle gives the agent its web pod, and measures it at rest.
func (f *fleet) idle(ctx context.Context) (_ []figure, err error) {
	starting, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	if f.serviceURL, err = serveWebPod(starting, f.client, f.agent, harness.PodOn(f.agent.Name, "web", "serve")); err != nil {
		return nil, err
	}
	if err := f.letSettle(ctx, "agent"); err != nil {
		return nil, err
	}
	var r result
	used, err := f.countTraffic(func() error { return f.measureIdle(ctx, f.agent, &r) })
	if err != nil {
		return nil, err
	}
	mibPerDay := func(bytes uint64) float64 { return float64(bytes) / (1 << 20) * 24 / used.window.Hours() }
	figures := []figure{
		{"Memory (anonymous PSS), MiB", r.anonymousMiB, 60},
		{"Total PSS, MiB", r.totalMiB, 0},
		{"Idle CPU, % of a core", r.cpuPercent, 0},
		{"Idle writes, KiB/min", r.kibPerMinute, 0},
		{"Idle traffic with the server, MiB/day", mibPerDay(used.withServer), 0},
		{"Idle gossip with the other agent, MiB/day", mibPerDay(used.withPeer), 0},
	}
	// The figures of a cluster that broke meanwhile would mean nothing.
	return figures, errors.Join(f.awaitReady(ctx, f.agent), callService(ctx, f.server, f.serviceURL, harness.Patience))
}
