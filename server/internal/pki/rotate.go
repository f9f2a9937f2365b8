package pki

import (
	"crypto/x509"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/server/internal/keyring"
)

// Rotate puts the keys of next into the ring. Those that they replace stay
// trusted, and vouch for the new ones, so that nobody need be told first.
func Rotate(r *keyring.Ring, next Set, now time.Time, force bool) error {
	after := maps.Clone(r.CAs)
	maps.Copy(after, next.CAs)
	if err := errors.Join(next.CheckDates(now), CheckApart(after)); err != nil {
		return err
	}
	for name, given := range next.CAs {
		current := r.CAs[name]
		if given.Cert == current.Cert {
			continue
		}
		old, err := parseCA(current)
		if err != nil {
			return err
		}
		fresh, err := parseCA(given)
		if err != nil {
			return err
		}
		if fresh.Bridges, err = old.Vouch(fresh); err != nil {
			return err
		}
		if err := bridged(old, fresh, now); err != nil && !force {
			return health.Problemf("add --force, and then join every agent again", "those who trust the current %s would not accept the new one: %w", name, err)
		}
		given.Bridges, given.Former = string(certs.Encode(fresh.Bridges...)), slices.Insert(current.Former, 0, current.Cert)
		if r.CAs[name] = given; name == ServerCA {
			r.PastServerCAs = append(r.PastServerCAs, current.Cert)
		}
	}
	if next.ServiceKey != "" && next.ServiceKey != r.ServiceKey {
		r.ServiceKey, r.FormerServiceKeys = next.ServiceKey, r.ServiceKey+r.FormerServiceKeys
	}
	return nil
}

// bridged tries a leaf of the new CA on a client of the old, which may have
// expired, or be barred from vouching for a CA.
func bridged(old, fresh *certs.CA, now time.Time) error {
	key, err := certs.GenerateKey()
	if err != nil {
		return err
	}
	text, err := fresh.Sign(certs.Leaf{User: "trial"}, key.Public(), now)
	if err != nil {
		return err
	}
	chain, err := cert.ParseCertsPEM(text)
	if err == nil {
		_, err = chain[0].Verify(x509.VerifyOptions{
			Roots: certs.Pool(old.Chain[0]), Intermediates: certs.Pool(chain[1:]...),
			CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		})
	}
	return err
}

// Distrust ends the trust in replaced keys, and reports whether there was any.
// The bridges stay: they admit nobody, and nodes that were away need them.
func Distrust(r *keyring.Ring) (found bool) {
	found, r.FormerServiceKeys = r.FormerServiceKeys != "", ""
	for name, ca := range r.CAs {
		found, ca.Former = found || len(ca.Former) > 0, nil
		r.CAs[name] = ca
	}
	return found
}
