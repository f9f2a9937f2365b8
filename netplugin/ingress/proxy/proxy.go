// Package proxy is the ingress's process. It has no credentials: its parent
// tells it the routes, the endpoints and the keys.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"skerry/internal/certs"
	"skerry/netplugin/ingress"
)

const (
	maxHeaderBytes = 128 << 10
	// drainTime is how long requests may go on after their port has gone, or at a stop.
	drainTime = 5 * time.Second
)

// Run serves each Config that in yields, until in or ctx ends. After each, it
// writes a line to out that says what is wrong, or an empty one.
func Run(ctx context.Context, in io.Reader, out io.Writer) error {
	fallback, err := selfSigned()
	if err != nil {
		return err
	}
	p := &proxy{listeners: map[uint16]*listener{}, upstream: newUpstream(), fallback: fallback}
	defer func() {
		_ = p.apply(ingress.Config{}) // with no port, nothing can fail
		p.draining.Wait()
	}()
	configs := make(chan ingress.Config)
	go func() {
		defer close(configs)
		for decoder := json.NewDecoder(in); ; {
			var next ingress.Config
			if decoder.Decode(&next) != nil {
				return
			}
			configs <- next
		}
	}()
	var config ingress.Config
	var retry <-chan time.Time
	for more := true; ; {
		select {
		case config, more = <-configs:
		case <-retry:
		case <-ctx.Done():
			more = false
		}
		if !more {
			return nil
		}
		verdict := ""
		retry = nil
		if err := p.apply(config); err != nil {
			verdict, retry = strings.ReplaceAll(err.Error(), "\n", "; "), time.After(500*time.Millisecond)
		}
		fmt.Fprintln(out, verdict)
	}
}

// selfSigned is for hosts that have no certificate.
func selfSigned() (*tls.Certificate, error) {
	key, err := certs.GenerateKey()
	if err != nil {
		return nil, err
	}
	return certs.SelfSigned(certs.Leaf{User: "Skerry's default certificate", Hosts: []string{"ingress.skerry.internal"}}, key)
}

type proxy struct {
	listeners map[uint16]*listener
	upstream  *upstream
	fallback  *tls.Certificate
	// parsed keeps the certificates by their PEM, since endpoints change far more often.
	parsed   map[string]*tls.Certificate
	draining sync.WaitGroup
}

// listener is one port. A change swaps its sites, and leaves its connections alone.
type listener struct {
	net.Listener
	server *http.Server
	sites  atomic.Pointer[sites]
}

func (p *proxy) apply(config ingress.Config) error {
	parsed := map[string]*tls.Certificate{}
	load := func(name string) *tls.Certificate {
		pem := config.Keys[name]
		if parsed[string(pem)] = cmp.Or(parsed[string(pem)], p.parsed[string(pem)]); parsed[string(pem)] == nil {
			if pair, err := tls.X509KeyPair(pem, pem); err == nil { // its key may be yet to come
				parsed[string(pem)] = &pair
			}
		}
		return parsed[string(pem)]
	}
	wanted := sitesByPort(config.Ports, func(port ingress.Port) *site { return newSite(port, config, p.upstream, load, p.fallback) })
	p.parsed = parsed
	for number, l := range p.listeners {
		if next := wanted[number]; next == nil || next.shared().TLS != l.sites.Load().shared().TLS {
			p.close(l)
			delete(p.listeners, number)
		}
	}
	var errs []error
	for _, number := range slices.Sorted(maps.Keys(wanted)) {
		next := wanted[number]
		if l := p.listeners[number]; l != nil {
			l.sites.Store(&next)
		} else if l, err := listen(netip.AddrPortFrom(config.Bind, number), next); err != nil {
			errs = append(errs, err)
		} else {
			p.listeners[number] = l
		}
	}
	return errors.Join(errs...)
}

func (p *proxy) close(l *listener) {
	l.Close() // at once, for whoever wants the port next
	p.draining.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), drainTime)
		defer cancel()
		_ = l.server.Shutdown(ctx)
		l.server.Close()
	})
}

func listen(address netip.AddrPort, first sites) (*listener, error) {
	socket, err := net.Listen("tcp", address.String())
	if err != nil {
		return nil, err
	}
	l := &listener{Listener: socket}
	l.sites.Store(&first)
	secure := first.shared().TLS
	l.server = &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { l.sites.Load().ServeHTTP(w, r) }),
		ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 3 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
		Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0), // strangers must not fill the log
	}
	l.server.Protocols.SetHTTP1(true)
	l.server.Protocols.SetHTTP2(secure)
	l.server.Protocols.SetUnencryptedHTTP2(!secure)
	if !secure {
		go func() { _ = l.server.Serve(socket) }()
		return l, nil
	}
	l.server.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return l.sites.Load().at(hello.Conn.LocalAddr()).certificate(hello), nil
	}}
	go func() { _ = l.server.ServeTLS(socket, "", "") }()
	return l, nil
}
