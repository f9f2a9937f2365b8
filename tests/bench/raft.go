package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/harness"
)

// trio is three Skerry servers on embedded etcd.
type trio struct {
	*trial
	binary  string
	servers []*host
}

func (t *trial) withTrio(ctx context.Context, f func(*trio, context.Context) error) error {
	return withLAN(func(l *lan) error {
		r := &trio{trial: t, binary: harness.SkerryBinary()}
		if err := r.start(ctx, l); err != nil {
			return err
		}
		return f(r, ctx)
	})
}

func (t *trial) idleRaft(ctx context.Context) error { return t.withTrio(ctx, (*trio).idle) }

func (t *trial) timeRaft(ctx context.Context) error {
	return t.withTrio(ctx, func(r *trio, ctx context.Context) error {
		for range t.rounds {
			outage, err := r.loseLeader(ctx)
			if err != nil {
				return err
			}
			t.record(leaderLoss, outage.Seconds())
		}
		return nil
	})
}

func (r *trio) start(ctx context.Context, l *lan) error {
	flags := []string{"--cluster-init"}
	for len(r.servers) < 3 {
		h, err := l.newHost(fmt.Sprint("server-", len(r.servers)+1), []string{r.binary})
		if err != nil {
			return err
		}
		r.servers = append(r.servers, h)
		if err := r.launch(ctx, h, flags...); err != nil {
			return err
		}
		token, err := os.ReadFile(h.Path(harness.TokenFile))
		if err != nil {
			return err
		}
		flags = []string{"--server=https://" + hostIP + ":6443", "--token=" + strings.TrimSpace(string(token))}
	}
	return nil
}

// launch returns once the server is healthy.
func (r *trio) launch(ctx context.Context, h *host, flags ...string) error {
	if err := h.launch(r.binary, append([]string{"server"}, flags...)...); err != nil {
		return err
	}
	_, err := r.awaitHealth(ctx, h)
	return err
}

func (r *trio) awaitHealth(ctx context.Context, h *host) (status harness.Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	err = poll(ctx, h.Name+" to be healthy", func() error {
		out, err := h.Command(ctx, r.binary, "status", "-o", "json").Output()
		if err != nil {
			// Asking costs CPU that the servers need.
			return errors.Join(fmt.Errorf("%w: %s", err, out), sleep(ctx, time.Second))
		}
		return json.Unmarshal(out, &status)
	})
	return status, err
}

// roles waits until every server is healthy, and says which one leads.
func (r *trio) roles(ctx context.Context) (leader *host, followers []*host, err error) {
	var status harness.Status
	for _, h := range r.servers {
		if status, err = r.awaitHealth(ctx, h); err != nil {
			return nil, nil, err
		}
	}
	for _, h := range r.servers {
		if slices.ContainsFunc(status.Datastore.Members, func(m harness.Member) bool { return m.Name == h.Name && m.Leader }) {
			leader = h
		} else {
			followers = append(followers, h)
		}
	}
	if leader == nil {
		err = fmt.Errorf("no server leads: %+v", status.Datastore.Members)
	}
	return leader, followers, err
}

func (r *trio) idle(ctx context.Context) error {
	if err := r.rest(ctx, r.settle); err != nil {
		return err
	}
	mib := map[*host]float64{}
	for _, h := range r.servers {
		used, err := readMemory(h)
		if err != nil {
			return err
		}
		mib[h] = used.anonymous
	}
	leader, followers, err := r.roles(ctx)
	if err != nil {
		return err
	}
	r.record(leaderMemory, mib[leader])
	for _, h := range followers {
		r.record(followerMemory, mib[h])
	}
	return nil
}

// loseLeader times one outage, and brings the lost server back.
func (r *trio) loseLeader(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*harness.Patience)
	defer cancel()
	leader, followers, err := r.roles(ctx)
	if err != nil {
		return 0, err
	}
	client, err := followers[0].connect(ctx, harness.Kubeconfig)
	if err != nil {
		return 0, err
	}
	// The clock starts before the cut and the writes after it, so none is timed too short.
	began := time.Now()
	if err := leader.PowerCut(); err != nil {
		return 0, err
	}
	written, err := firstWrite(ctx, client)
	if err := errors.Join(err, leader.Boot()); err != nil {
		return 0, err
	}
	return written.Sub(began), r.launch(ctx, leader)
}

// firstWrite returns when a write was first acknowledged. Attempts overlap,
// because one that went to the lost leader is never answered.
func firstWrite(ctx context.Context, client kubernetes.Interface) (time.Time, error) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	written := make(chan time.Time, 1)
	for {
		attempts.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "write-"}}
			if _, err := client.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(ctx, object, metav1.CreateOptions{}); err == nil {
				select {
				case written <- time.Now():
				default:
				}
			}
		})
		select {
		case at := <-written:
			return at, nil
		case <-ctx.Done():
			return time.Time{}, fmt.Errorf("gave up waiting for a write: %w", ctx.Err())
		case <-time.After(100 * time.Millisecond):
		}
	}
}
