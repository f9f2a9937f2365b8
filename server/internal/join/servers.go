package join

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/user"

	"skerry/internal/wire"
	"skerry/server/internal/pki"
)

// serveOffer leaves the checks to the newcomer: with the server token, it can open every key anyway.
func (g *Gate) serveOffer(w http.ResponseWriter, r *http.Request) error {
	if err := g.closed(); err != nil {
		return err
	}
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	secret, name := secretOf(r), r.URL.Query().Get("name")
	ok, err := g.accepts(r.Context(), from.Addr(), secret)
	switch {
	case err != nil:
		return err
	case !ok || !g.Tokens.IsServerToken(secret):
		return wire.Refusef(wire.BadToken, "copy server/token from a server's data directory", "the token is not the server token, which alone lets a server join")
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		return wire.Refusef(wire.BadRequest, "check --node-name", "the node's name is not valid")
	}
	offer, err := g.Offer(r.Context(), name)
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(offer)
}

// fromServer also holds for the admin, who may reach any node through the API anyway.
func (g *Gate) fromServer(r *http.Request) bool {
	return r.TLS != nil && len(r.TLS.PeerCertificates) > 0 &&
		slices.Contains(r.TLS.PeerCertificates[0].Subject.Organization, user.SystemPrivilegedGroup) &&
		g.Authority.Valid(pki.ClientCA, r.TLS.PeerCertificates[0])
}

func (g *Gate) serveForward(w http.ResponseWriter, r *http.Request) error {
	if !g.fromServer(r) {
		return wire.Refusef(wire.BadToken, "none: this route is for servers", "the request has no server's certificate")
	}
	g.Tunnels.Lend(w, r)
	return nil
}
