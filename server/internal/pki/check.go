package pki

import (
	"crypto/x509"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/server/internal/keyring"
)

func chainOf(ca keyring.CA) []*x509.Certificate {
	chain, _ := cert.ParseCertsPEM([]byte(ca.Cert)) // a CA that is not given has none
	return chain
}

// CheckDates refuses a CA that has expired, or whose issuer has.
func (s Set) CheckDates(now time.Time) error {
	for _, name := range caNames() {
		for _, c := range chainOf(s.CAs[name]) {
			if now.After(c.NotAfter) {
				return health.Problemf("give one that is valid", "%s has the certificate %q, which expired on %s", name, c.Subject, c.NotAfter.Format(time.DateOnly))
			}
		}
	}
	return nil
}

// CheckApart refuses CAs of which one would vouch for another's certificates.
// Any node's certificate could then open etcd, or pass for a server's.
func CheckApart(cas map[string]keyring.CA) error {
	for _, name := range caNames() {
		trusted := chainOf(cas[name])
		for _, other := range caNames() {
			switch chain := chainOf(cas[other]); {
			case other == name || len(trusted) == 0:
			case reaches(chain, trusted[:1]):
				return health.Problemf("give each its own intermediate CA, or leave one out for Skerry to make", "%s would vouch for all that %s signs", name, other)
			case name == ServerCA && other == NodeCA && reaches(chain, trusted): // tokens and pods trust the server CA's root
				return health.Problemf("leave node-ca out for Skerry to make, or give it another root", "%s and %s share a root, so a node could pose as a server", name, other)
			}
		}
	}
	return nil
}

// reaches reports whether a chain leads to one of the trusted certificates.
func reaches(chain, trusted []*x509.Certificate) bool {
	return slices.ContainsFunc(chain, func(c *x509.Certificate) bool {
		return slices.ContainsFunc(trusted, func(t *x509.Certificate) bool { return certs.SameKey(c.PublicKey, t.PublicKey) || certs.IssuedBy(c, t) })
	})
}
