package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/harness"
)

// fleet is a Skerry server with two agents.
type fleet struct {
	*trial
	*lan
	// The measured agent runs agentBinary and the web pod.
	binary, agentBinary string
	client              kubernetes.Interface
	server, agent, peer *host
	serviceURL          string
}

// withFleet has that many agents join, keeps the last two, and gives f the time that each took.
func (t *trial) withFleet(ctx context.Context, agentBinary string, joins int, f func(*fleet, []time.Duration) error) error {
	return withLAN(func(l *lan) error {
		fl := &fleet{trial: t, lan: l, binary: harness.SkerryBinary(), agentBinary: agentBinary}
		if err := fl.startServer(ctx); err != nil {
			return err
		}
		took, err := fl.join(ctx, joins)
		if err != nil {
			return err
		}
		serving, cancel := context.WithTimeout(ctx, harness.Patience)
		defer cancel()
		if fl.serviceURL, err = serveWebPod(serving, fl.client, fl.agent, harness.PodOn(fl.agent.Name, "web", "serve")); err != nil {
			return err
		}
		return f(fl, took)
	})
}

func (t *trial) idleAgent(ctx context.Context) error {
	return withCopy(ctx, skerry(harness.SkerryBinary()), func(own subject) error {
		return t.withFleet(ctx, own.programs[0], 2, func(f *fleet, _ []time.Duration) error { return f.idle(ctx) })
	})
}

func (t *trial) timeAgent(ctx context.Context) error {
	return t.withFleet(ctx, harness.SkerryBinary(), max(t.rounds, 2), func(f *fleet, joins []time.Duration) error {
		for _, took := range joins {
			t.record(agentStart, took.Seconds())
		}
		return errors.Join(f.reconnect(ctx), f.bootOffline(ctx))
	})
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

func (f *fleet) join(ctx context.Context, count int) (starts []time.Duration, err error) {
	for len(starts) < count {
		binary := f.binary
		if len(starts) == count-1 {
			binary = f.agentBinary
		}
		if f.peer != nil {
			if err := errors.Join(f.remove(f.peer), f.client.CoreV1().Nodes().Delete(ctx, f.peer.Name, metav1.DeleteOptions{})); err != nil {
				return nil, err
			}
		}
		h, err := f.newHost(fmt.Sprint("agent-", len(starts)+1), []string{binary})
		if err != nil {
			return nil, err
		}
		took, err := f.startAgent(ctx, h, binary)
		if err != nil {
			return nil, err
		}
		starts, f.peer, f.agent = append(starts, took), f.agent, h
	}
	return starts, nil
}

func (f *fleet) startAgent(ctx context.Context, h *host, binary string) (time.Duration, error) {
	token, err := os.ReadFile(f.server.Path(harness.TokenFile))
	if err := errors.Join(err, h.addWebImage(harness.ImagesDir), h.sync(ctx)); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := h.launch(binary, "agent", "--server=https://"+hostIP+":6443", "--token="+strings.TrimSpace(string(token))); err != nil {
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

// works guards figures, which would mean nothing of a cluster that has broken.
func (f *fleet) works(ctx context.Context) error {
	return errors.Join(f.awaitReady(ctx, f.agent), f.awaitReady(ctx, f.peer), callService(ctx, f.server, f.serviceURL, harness.Patience))
}

func (f *fleet) idle(ctx context.Context) error {
	held, err := f.settledMemory(ctx, f.agent, f.works)
	if err != nil {
		return err
	}
	f.recordMemory(held, agentMemory, agentPSS)
	var rates idleRates
	sent, err := f.countTraffic(func() (err error) {
		rates, err = f.countIdle(ctx, f.agent)
		return err
	})
	if err := errors.Join(err, f.works(ctx)); err != nil {
		return err
	}
	mbPerDay := func(bytes uint64) float64 { return float64(bytes) / 1e6 * 24 / sent.window.Hours() }
	f.record(agentCPU, rates.cpuPercent)
	f.record(agentWrites, rates.kibPerMinute)
	f.record(agentTraffic, mbPerDay(sent.withServer))
	f.record(agentGossip, mbPerDay(sent.withPeer))
	return nil
}
