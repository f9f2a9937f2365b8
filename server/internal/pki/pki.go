// Package pki keeps the cluster's CAs and issues its certificates.
package pki

import (
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"

	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/internal/token"
	"skerry/internal/wire"
	"skerry/server/internal/keyring"
)

// The CAs, by the names of their files.
const (
	ServerCA        = "server-ca"
	ClientCA        = "client-ca"
	RequestHeaderCA = "request-header-ca"
	// NodeCA signs nodes' serving certificates. A node names its own
	// addresses, so with ServerCA it could pose as a server.
	NodeCA = "node-ca"
	EtcdCA = "etcd-ca"
)

func caNames() []string { return []string{ServerCA, ClientCA, RequestHeaderCA, NodeCA, EtcdCA} }

// Authority is the cluster's CAs.
type Authority struct {
	ring *keyring.Ring
	cas  map[string]*certs.CA
	now  func() time.Time
}

// New returns the authority of a ring.
func New(ring *keyring.Ring, now func() time.Time) (*Authority, error) {
	a := &Authority{ring: ring, cas: map[string]*certs.CA{}, now: now}
	for _, name := range caNames() {
		ca, err := parseCA(ring.CAs[name])
		if err != nil {
			return nil, fmt.Errorf("the cluster's %s is damaged: %w", name, err)
		}
		a.cas[name] = ca
	}
	return a, nil
}

func parseCA(stored keyring.CA) (*certs.CA, error) {
	ca, err := certs.ParseCA([]byte(stored.Cert), []byte(stored.Key))
	if err == nil && stored.Bridges != "" {
		ca.Bridges, err = cert.ParseCertsPEM([]byte(stored.Bridges))
	}
	return ca, err
}

// TrustOf names the state of a ring's CAs.
func TrustOf(r *keyring.Ring) wire.Trust {
	state, _ := json.Marshal([]any{r.CAs, r.ServiceKey, r.FormerServiceKeys}) // it has only texts
	trust := wire.Trust{Digest: fmt.Sprintf("%x", sha256.Sum256(state))}
	for _, file := range serverCAFiles(r) {
		pin, _, _ := token.PinCA([]byte(file)) // it was read as a certificate
		trust.Pins = append(trust.Pins, pin)
	}
	return trust
}

// Trust names the state of these CAs.
func (a *Authority) Trust() wire.Trust { return TrustOf(a.ring) }

// CheckDates warns of a user's CA that has not begun, or is near its end.
// Skerry's own begin in 1969 and last 50 years.
func (a *Authority) CheckDates(now time.Time) error {
	for _, name := range caNames() {
		if ca := a.cas[name].Chain[0]; now.Before(ca.NotBefore) {
			return health.Problemf("set the time with NTP or `date -s`; until then the API is of no use, and pods run from the cache", "%s is not valid yet: it %s", name, certs.Dates(ca, now))
		}
		if end := a.cas[name].Chain[0].NotAfter; end.Sub(now) < 90*24*time.Hour {
			return health.Problemf("run `skerry certificate rotate-ca`, or correct the clock", "%s expires on %s", name, end.Format(time.DateOnly))
		}
	}
	return nil
}

// Pin is the hash by which new tokens pin a ring's cluster.
func Pin(r *keyring.Ring) string { return TrustOf(r).Pins[0] }

func serverCAFiles(r *keyring.Ring) []string {
	return append([]string{r.CAs[ServerCA].Cert}, r.PastServerCAs...)
}

// PinnedCA returns the server CA's file that has a pin, or else the current one.
func (a *Authority) PinnedCA(pin string) string {
	return serverCAFiles(a.ring)[max(0, slices.Index(TrustOf(a.ring).Pins, pin))]
}

// Trusted returns the certificates that vouch for the named CA's leaves. A
// user's root is not among them, for it may have signed much else.
func (a *Authority) Trusted(ca string) []*x509.Certificate {
	trusted := []*x509.Certificate{a.cas[ca].Chain[0]}
	for _, file := range a.ring.CAs[ca].Former {
		if chain, err := cert.ParseCertsPEM([]byte(file)); err == nil {
			trusted = append(trusted, chain[0])
		}
	}
	return trusted
}

// serverBundle is for pods and kubeconfigs. It has the roots too, without
// which OpenSSL trusts nothing.
func (a *Authority) serverBundle() string {
	ca := a.ring.CAs[ServerCA]
	return ca.Cert + strings.Join(ca.Former, "")
}

// Ensure leaves a good certificate and key in files, signed by the named CA.
func (a *Authority) Ensure(files certs.Pair, ca string, leaf certs.Leaf) (renewed bool, err error) {
	return a.cas[ca].Ensure(files, leaf, a.now())
}

// IssueNode is a wire.Issuer.
func (a *Authority) IssueNode(_ context.Context, req wire.NodeRequest) (*wire.NodeCredentials, error) {
	leaf := certs.Leaf{User: wire.NodeUser(req.Name), Groups: []string{wire.NodeGroup}}
	client, err := a.sign(ClientCA, leaf, req.ClientCSR)
	if err != nil {
		return nil, err
	}
	leaf.Hosts = req.Hosts()
	serving, err := a.sign(NodeCA, leaf, req.ServingCSR)
	if err != nil {
		return nil, err
	}
	trusted := func(ca string) string { return string(certs.Encode(a.Trusted(ca)...)) }
	return &wire.NodeCredentials{
		ServerCA: trusted(ServerCA), ClientCA: trusted(ClientCA), NodeCA: trusted(NodeCA),
		ClientCert: client, ServingCert: serving, Trust: TrustOf(a.ring),
	}, nil
}

// Signed reports whether the named CA, or a former one that is still trusted,
// signed c, however long ago.
func (a *Authority) Signed(ca string, c *x509.Certificate) bool {
	return slices.ContainsFunc(a.Trusted(ca), func(signer *x509.Certificate) bool { return c.CheckSignatureFrom(signer) == nil })
}

// Retired reports whether c was once the named CA, and is no longer trusted.
func (a *Authority) Retired(ca string, c *x509.Certificate) bool {
	return !slices.ContainsFunc(a.Trusted(ca), c.Equal) &&
		slices.ContainsFunc(a.cas[ca].Bridges, func(bridge *x509.Certificate) bool { return bridge.CheckSignatureFrom(c) == nil })
}

// Valid is Signed for a certificate that has not expired.
func (a *Authority) Valid(ca string, c *x509.Certificate) bool {
	return a.Signed(ca, c) && time.Now().Before(c.NotAfter)
}

func (a *Authority) sign(ca string, leaf certs.Leaf, csr []byte) (string, error) {
	key, err := RequestedKey(csr)
	if err != nil {
		return "", err
	}
	text, err := a.cas[ca].Sign(leaf, key, a.now())
	return string(text), err
}

// RequestedKey returns the key of a certificate request that proves to hold it.
func RequestedKey(csr []byte) (crypto.PublicKey, error) {
	request, err := x509.ParseCertificateRequest(csr)
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return nil, fmt.Errorf("bad certificate request: %w", err)
	}
	return request.PublicKey, nil
}
