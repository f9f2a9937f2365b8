package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/harness"
)

// swarm is agent/internal/swarm at work, on a host of its own.
type swarm struct {
	size int
	// up is whether all its agents are connected.
	up atomic.Bool
}

func (g *grown) agents(ctx context.Context, size int) error {
	program := harness.InRepository("bin/swarm")
	h, err := g.srv.lan.newHost("swarm", []string{program})
	if err != nil {
		return err
	}
	s := &swarm{size: size}
	works := func(ctx context.Context) error { return s.await(ctx, g.srv.client) }
	_, err = g.time(joining, nil, func() error {
		if err := s.start(h, program, g.srv); err != nil {
			return err
		}
		return works(ctx)
	})
	if err != nil {
		return err
	}
	if err := g.measureRest(ctx, works); err != nil {
		return err
	}
	_, calling := g.time(asking, nil, func() error { return s.callEach(ctx, g.srv.client) })
	_, err = g.time(returning, func() error {
		if err := g.srv.stop(ctx); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, harness.Patience)
		defer cancel()
		return s.awaitState(ctx, false)
	}, func() error {
		if err := g.srv.startAgain(ctx); err != nil {
			return err
		}
		return works(ctx)
	})
	return errors.Join(calling, err)
}

func (s *swarm) start(h *host, program string, srv *server) error {
	token, err := os.ReadFile(srv.Path(harness.TokenFile))
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(h.dir, "swarm.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	// The keys stay off the disk, whose syncs would hold up the server's.
	cmd := h.Command(context.Background(), program, fmt.Sprintf("-server=%s:6443", srv.ip), "-dir=/run/swarm", fmt.Sprint("-agents=", s.size))
	cmd.Env, cmd.Stderr = append(cmd.Env, "SKERRY_TOKEN="+strings.TrimSpace(string(token))), log
	states, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	go func() {
		defer states.Close()
		for lines := bufio.NewScanner(states); lines.Scan(); {
			s.up.Store(lines.Text() == "up")
		}
		s.up.Store(false)
	}()
	return cmd.Start()
}

func (s *swarm) awaitState(ctx context.Context, up bool) error {
	return poll(ctx, "the simulated agents", func() error {
		if s.up.Load() != up {
			return fmt.Errorf("all connected: %t", !up)
		}
		return nil
	})
}

// await returns once every agent is connected, and its Node is Ready, has a
// subnet and has no taint.
func (s *swarm) await(ctx context.Context, client kubernetes.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, 3*harness.Patience)
	defer cancel()
	return poll(ctx, "the simulated Nodes", func() error {
		if err := s.awaitState(ctx, true); err != nil {
			return err
		}
		nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		usable := 0
		for _, node := range nodes.Items {
			if node.Name != hostName && harness.IsNodeReady(&node) && len(node.Spec.PodCIDRs) > 0 && len(node.Spec.Taints) == 0 {
				usable++
			}
		}
		// A watch that the server cannot resume fails only after it has opened.
		if usable < s.size || !s.up.Load() {
			_ = sleep(ctx, time.Second) // poll notices if ctx ended
			return fmt.Errorf("%d of %d are usable", usable, s.size)
		}
		return nil
	})
}

func (s *swarm) callEach(ctx context.Context, client kubernetes.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	_, err := load(make([]struct{}, apiClients), upTo(s.size), func(_ struct{}, i int) error {
		name := fmt.Sprint("simulated-", i)
		answer, err := client.CoreV1().RESTClient().Get().Resource("nodes").Name(name).SubResource("proxy", "healthz").DoRaw(ctx)
		if err == nil && string(answer) != name {
			err = fmt.Errorf("a call to %s was answered with %q", name, answer)
		}
		return err
	})
	return err
}
