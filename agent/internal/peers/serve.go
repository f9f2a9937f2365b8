package peers

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/net/netutil"
	"k8s.io/apimachinery/pkg/types"

	"skerry/internal/supply"
	"skerry/internal/tunnel"
	"skerry/internal/wire"
)

const (
	// maxConnections is two for each of some hundred relayed nodes, and their probes.
	maxConnections = 512
	maxHeaderBytes = 16 << 10
)

// Offer is what this node gives its peers.
type Offer struct {
	ReadyPods func() []types.UID
	Images    supply.Supplier
	// Server returns the server that this node reaches by itself, if any. A
	// relay goes nowhere else, and the peer's TLS runs through it end to end.
	Server func() (address string, ok bool)
}

// Serve answers peers until ctx ends.
func (p Peers) Serve(ctx context.Context, offer Offer) error {
	listener, err := net.Listen("tcp", ":"+strconv.Itoa(wire.PeerPort))
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+readyRoute, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(offer.ReadyPods())
	})
	mux.HandleFunc("GET "+relayRoute, offer.relay)
	mux.Handle("GET "+supply.Route, supply.Handler(offer.Images, imageUploads))
	server := &http.Server{Handler: p.whileMember(mux), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 30 * time.Second, MaxHeaderBytes: maxHeaderBytes}
	context.AfterFunc(ctx, func() { server.Close() })
	go func() {
		_ = server.Serve(tls.NewListener(netutil.LimitListener(listener, maxConnections), &tls.Config{
			MinVersion:     tls.VersionTLS13,
			ClientAuth:     tls.RequireAnyClientCert,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.Identity.Serving().Load() },
			VerifyConnection: func(state tls.ConnectionState) error {
				return cmp.Or(verify(state, p.Identity.ClientCA(), x509.ExtKeyUsageClientAuth), p.mayCall(state.PeerCertificates[0]))
			},
		}))
	}()
	return nil
}

// whileMember ends a connection that has outlived its caller's Node.
func (p Peers) whileMember(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.mayCall(r.TLS.PeerCertificates[0]) != nil {
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
}

func (o Offer) relay(w http.ResponseWriter, r *http.Request) {
	address, ok := o.Server()
	if !ok {
		http.Error(w, "no server is in reach", http.StatusBadGateway)
		return
	}
	server, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(r.Context(), "tcp", address)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer server.Close()
	peer, _, err := http.NewResponseController(w).Hijack() // the peer sends nothing before the answer
	if err != nil {
		return
	}
	defer peer.Close()
	if _, err := io.WriteString(peer, relayAnswer); err == nil {
		tunnel.Splice(peer, server)
	}
}
