package join

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cluster-bootstrap/token/util"

	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/token"
	"skerry/internal/tunnel"
	"skerry/internal/wire"
	"skerry/server/internal/pki"
)

const (
	joinTimeout = 30 * time.Second
	maxNodeIPs  = 16
)

func (g *Gate) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+wire.CARoute, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, g.Authority.PinnedCA(r.URL.Query().Get("pin")))
	})
	handle := func(pattern string, serve func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			var err error
			if r.Header.Get(wire.ProtocolHeader) != wire.Protocol {
				err = wire.Refusef(wire.Incompatible, "run the same release on both", "the node's version is incompatible: the server speaks protocol %s", wire.Protocol)
			} else {
				err = serve(w, r)
			}
			if err != nil {
				refuse(w, err)
			}
		})
	}
	handle("POST "+wire.JoinRoute, g.serveJoin)
	handle("GET "+wire.ClusterRoute, g.serveCluster)
	handle("GET "+wire.TunnelRoute, g.serveTunnel)
	handle("GET "+wire.ServerRoute, g.serveOffer)
	handle("GET "+wire.ForwardRoute, g.serveForward)
	for _, route := range g.Routes {
		mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := g.authorize(r, route.For); err != nil {
				refuse(w, err)
				return
			}
			route.Handler.ServeHTTP(w, r)
		})
	}
	return mux
}

func (g *Gate) authorize(r *http.Request, audience Audience) error {
	if audience == Anyone || g.fromServer(r) {
		return nil
	}
	if id, claimed := claim(r); claimed {
		return g.admit(r, id)
	}
	if audience != TokenHolders || secretOf(r) == "" {
		return wire.Refusef(wire.BadToken, "join the cluster first", "the request has no credentials that this route accepts")
	}
	if err := g.closed(); err != nil {
		return err
	}
	return g.verifyToken(r.Context(), r, secretOf(r))
}

func (g *Gate) serveJoin(w http.ResponseWriter, r *http.Request) error {
	if err := g.closed(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), joinTimeout)
	defer cancel()
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(joinTimeout)) // every server of ours supports it

	// Nothing is parsed for a caller that has shown neither a key nor a token.
	known, err := g.member(r)
	secret := secretOf(r)
	if err != nil && secret != "" {
		known, err = identity{}, g.checkToken(ctx, r, secret)
	}
	if err != nil {
		return err
	}
	request, id, err := readRequest(r.Body)
	if err != nil {
		return wire.Refusef(wire.BadRequest, "check --node-name and --node-ip", "the server cannot use the request to join: %v", err)
	}
	if id != known {
		if known != (identity{}) {
			// Its own key does not let a node take another name or key.
			if err := g.checkToken(ctx, r, secret); err != nil {
				return err
			}
		}
		if err := g.enrol(ctx, id); err != nil {
			return err
		}
		log.Infof("Node %s joined from %s", id.node, r.RemoteAddr)
	}
	credentials, err := g.Authority.IssueNode(ctx, request)
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(credentials)
}

func secretOf(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	bearer, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	return bearer
}

func (g *Gate) checkToken(ctx context.Context, r *http.Request, secret string) error {
	if err := g.verifyToken(ctx, r, secret); err != nil {
		return err
	}
	return wire.CheckVersions(g.Kubernetes, r.Header.Get(wire.KubernetesHeader))
}

func (g *Gate) verifyToken(ctx context.Context, r *http.Request, secret string) error {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	ok, err := g.accepts(ctx, from.Addr(), secret)
	if err != nil {
		return err
	}
	if !ok {
		return wire.Refusef(wire.BadToken, "copy server/token from the server's data directory, or run `skerry token create` there",
			"the server does not accept the token: it is wrong, expired or deleted")
	}
	return nil
}

// accepts lets a right random token pass the queue of its source's guesses,
// which could be long: at no rate can such a token be guessed.
func (g *Gate) accepts(ctx context.Context, from netip.Addr, secret string) (bool, error) {
	check := func() (bool, error) { return g.Tokens.Accepts(ctx, secret) }
	if token.IsRandomPassword(secret) || g.namesBootstrapToken(secret) {
		if ok, _ := check(); ok {
			return true, nil
		}
	}
	return g.limiter.try(ctx, from, secret, check)
}

// namesBootstrapToken asks the cache, so that a flood does not reach the datastore.
func (g *Gate) namesBootstrapToken(secret string) bool {
	id, _, _ := strings.Cut(secret, ".")
	_, err := g.records.secrets.Get(util.BootstrapTokenSecretName(id))
	return err == nil && token.Token{Secret: secret}.IsBootstrap()
}

func readRequest(body io.Reader) (request wire.NodeRequest, id identity, err error) {
	if err := json.NewDecoder(io.LimitReader(body, wire.MaxMessageBytes)).Decode(&request); err != nil {
		return request, id, err
	}
	if len(validation.IsDNS1123Subdomain(request.Name)) > 0 || len(request.Name) > validation.LabelValueMaxLength {
		return request, id, errors.New("the node's name is not valid")
	}
	if len(request.IPs) > maxNodeIPs || slices.ContainsFunc(request.IPs, func(ip netip.Addr) bool { return !ip.IsValid() || wire.IsTunnelAddress(ip) }) {
		return request, id, errors.New("the node's addresses are not valid")
	}
	if _, err := pki.RequestedKey(request.ServingCSR); err != nil {
		return request, id, err
	}
	key, err := pki.RequestedKey(request.ClientCSR)
	if err != nil {
		return request, id, err
	}
	id.node = request.Name
	id.key, err = fingerprint(key)
	return request, id, err
}

// enrol returns once the node's next request would be admitted.
func (g *Gate) enrol(ctx context.Context, id identity) error {
	if g.Servers.Has(id.node) {
		return wire.Refusef(wire.NameTaken, "choose another --node-name", "the node name %q is taken by a server", id.node)
	}
	if err := g.records.claim(ctx, id, g.Tunnels.Connected(id.node)); err != nil {
		return err
	}
	if !supervise.Until(ctx, func() bool { return g.records.allows(id) }) {
		return ctx.Err()
	}
	return nil
}

// member returns the node that made a request, if it has joined and is compatible.
func (g *Gate) member(r *http.Request) (identity, error) {
	id, claimed := claim(r)
	if !claimed {
		return id, wire.Refusef(wire.BadToken, "give the agent --token", "the request has neither a token nor a node's key")
	}
	if err := g.admit(r, id); err != nil {
		return id, err
	}
	return id, wire.CheckVersions(g.Kubernetes, r.Header.Get(wire.KubernetesHeader))
}

func (g *Gate) serveCluster(w http.ResponseWriter, r *http.Request) error {
	if _, err := g.member(r); err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(g.Cluster())
}

func (g *Gate) serveTunnel(w http.ResponseWriter, r *http.Request) error {
	id, err := g.member(r)
	if err != nil {
		return err
	}
	conn, err := tunnel.Upgrade(w)
	if err != nil {
		return wire.Refusef(wire.BadRequest, "use HTTP/1.1", "this connection cannot become a tunnel")
	}
	defer conn.Close()
	g.Tunnels.Serve(id.node, conn)
	return nil
}

func refuse(w http.ResponseWriter, err error) {
	var refusal *wire.Refusal
	if !errors.As(err, &refusal) {
		log.Debugf("Serving a node: %v", err)
		refusal = wire.Refusef(wire.Busy, "run `skerry status` on the server", "the server cannot admit nodes just now")
	}
	status := map[wire.Reason]int{
		wire.BadToken: http.StatusUnauthorized, wire.Revoked: http.StatusUnauthorized,
		wire.NameTaken: http.StatusConflict, wire.Busy: http.StatusTooManyRequests,
	}[refusal.Reason]
	reply(w, cmp.Or(status, http.StatusBadRequest), refusal)
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
