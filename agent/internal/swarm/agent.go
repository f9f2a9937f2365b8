package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/agent/internal/link"
	"skerry/airgap/upgrade"
	"skerry/internal/localapi"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

const kubeletPort = 10250

type agent struct {
	*link.Link
	// loopback is where its tunnel leads.
	loopback netip.Addr
	watches  []*watch
	// renewedIn is the session in which it last renewed its lease.
	renewedIn atomic.Pointer[link.Session]
}

func newAgent(loopback netip.Addr, o link.Options) *agent {
	return &agent{loopback: loopback, watches: hubWatches(o.Node.Name), Link: link.New(o, link.Hooks{
		Servers:  func() []string { return []string{o.Server} },
		Relays:   func() []link.Relay { return nil },
		Learn:    func(string, *wire.ClusterInfo) error { return nil },
		Stale:    func() bool { return false },
		Lineage:  func() string { return "" },
		Failed:   func(bool) {},
		Rejoined: func(string) {},
		Changed:  func() {},
		Self:     loopback.String(),
	})}
}

// connected reports whether the current session has renewed the lease and holds every watch.
func (a *agent) connected() bool {
	session := a.renewedIn.Load()
	if session == nil || ended(session) {
		return false
	}
	for _, w := range a.watches {
		if w.openIn.Load() != session {
			return false
		}
	}
	return true
}

func ended(session *link.Session) bool {
	select {
	case <-session.Done():
		return true
	default:
		return false
	}
}

func (a *agent) run(ctx context.Context) error {
	if err := os.MkdirAll(string(a.Identity), 0o700); err != nil {
		return err
	}
	if _, err := link.Join(ctx, a.Options, a.complain); err != nil {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return a.Run(ctx, func(error) {}) })
	tasks.Go(func() error { return a.serveKubelet(ctx) })
	tasks.Go(func() error { return a.repeat(ctx, awaitUpgrade) })
	tasks.Go(func() error { return a.repeat(ctx, (&kubelet{agent: a}).beat) })
	for _, w := range a.watches {
		tasks.Go(func() error { return a.repeat(ctx, w.follow) })
	}
	return tasks.Wait()
}

func (a *agent) complain(err error) { log.Printf("%s: %v", a.Node.Name, err) }

// repeat does a task in each session, and backs off as the hub does.
func (a *agent) repeat(ctx context.Context, task func(context.Context, *link.Session) error) error {
	backoff := supervise.Backoff{Min: 50 * time.Millisecond, Max: 30 * time.Second}
	for ctx.Err() == nil {
		session, err := a.Await(ctx)
		if err != nil {
			return err
		}
		if err := task(ctx, session); err != nil && !ended(session) {
			a.complain(err)
		}
		select {
		case <-time.After(backoff.Next()):
		case <-session.Done():
			backoff.Reset()
		case <-ctx.Done():
		}
	}
	return nil
}

func newClient(session *link.Session) (*kubernetes.Clientset, error) {
	config := &rest.Config{Host: "https://server", QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf}}
	return kubernetes.NewForConfigAndClient(config, &http.Client{Transport: session})
}

func awaitUpgrade(ctx context.Context, session *link.Session) error {
	return localapi.Exchange(ctx, session, http.MethodPost, wire.UpgradeRoute, upgrade.Report{}, new(upgrade.Order))
}

// serveKubelet answers whatever comes through the tunnel with the node's name.
func (a *agent) serveKubelet(ctx context.Context) error {
	certificate, err := a.Identity.Serving().Load()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", netip.AddrPortFrom(a.loopback, kubeletPort).String())
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	server := &http.Server{
		Handler:   http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, a.Node.Name) }),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{*certificate}},
	}
	return server.ServeTLS(listener, "", "")
}
