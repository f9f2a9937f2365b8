package certs

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"skerry/internal/atomicfile"
)

const (
	day = 24 * time.Hour
	// A CA cannot be redone on a device that nobody visits.
	caLifetime   = 50 * 365 * day
	leafLifetime = 365 * day
	renewWithin  = 120 * day
)

// beginning precedes any clock, so that a device that boots in 1970 accepts
// its own certificates.
func beginning() time.Time { return time.Date(1969, time.January, 1, 0, 0, 0, 0, time.UTC) }

// CA signs certificates.
type CA struct {
	// Chain is the signing certificate, then its issuers if a user supplied any.
	Chain []*x509.Certificate
	// Bridges lead from this CA to those that it replaced, for clients that
	// still trust only one of them.
	Bridges []*x509.Certificate
	key     crypto.Signer
}

// NewCA makes a CA, and returns its certificate and key as PEM.
func NewCA(name string, now time.Time) (certificate, key []byte, err error) {
	signer, err := GenerateKey()
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: fmt.Sprintf("skerry-%s@%d", name, now.Unix()), SerialNumber: rand.Text()[:8]},
		NotBefore:             beginning(),
		NotAfter:              now.Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	c, err := create(template, template, signer.Public(), signer)
	if err != nil {
		return nil, nil, err
	}
	key, err = keyutil.MarshalPrivateKeyToPEM(signer)
	return Encode(c), key, err
}

// ParseCA reads a CA from PEM.
func ParseCA(certificate, key []byte) (*CA, error) {
	signer, err := ParseKey(key)
	if err != nil {
		return nil, fmt.Errorf("its key %w", err)
	}
	chain, err := cert.ParseCertsPEM(certificate)
	switch {
	case err != nil || len(chain) != bytes.Count(certificate, []byte("BEGIN CERTIFICATE-")): // the parser skips a broken one
		return nil, errors.New("one of its certificates cannot be read as PEM")
	case !SameKey(chain[0].PublicKey, signer.Public()):
		return nil, errors.New("its first certificate does not belong to its key")
	case !chain[0].IsCA:
		return nil, errors.New("its certificate is not a CA's")
	case chain[0].KeyUsage != 0 && chain[0].KeyUsage&x509.KeyUsageCertSign == 0:
		return nil, errors.New("its certificate's key usage lacks keyCertSign")
	}
	chain = slices.CompactFunc(chain, (*x509.Certificate).Equal)
	for i, issuer := range chain[1:] {
		if !IssuedBy(chain[i], issuer) {
			return nil, fmt.Errorf("its certificate %q is followed by %q, which did not issue it", chain[i].Subject, issuer.Subject)
		}
	}
	return &CA{Chain: chain, key: signer}, nil
}

// Vouch returns the bridges for a CA that replaces this one.
func (ca *CA) Vouch(next *CA) ([]*x509.Certificate, error) {
	own := next.Chain[0]
	bridge, err := create(&x509.Certificate{
		RawSubject: own.RawSubject, SubjectKeyId: own.SubjectKeyId, NotBefore: beginning(), NotAfter: own.NotAfter,
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}, ca.Chain[0], own.PublicKey, ca.key)
	return append([]*x509.Certificate{bridge}, ca.intermediates()...), err
}

func (ca *CA) intermediates() []*x509.Certificate {
	return slices.Concat(ca.Chain[:len(ca.Chain)-1], ca.Bridges)
}

// Leaf says whom a certificate is for.
type Leaf struct {
	User   string
	Groups []string
	// Hosts are the names and addresses of a serving certificate. Without
	// any, the certificate is a client's.
	Hosts []string
}

func (l Leaf) template() *x509.Certificate {
	c := &x509.Certificate{
		Subject:               pkix.Name{CommonName: l.User, Organization: l.Groups},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(l.Hosts))) {
		c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		if ip, err := netip.ParseAddr(host); err == nil {
			c.IPAddresses = append(c.IPAddresses, ip.AsSlice())
		} else {
			c.DNSNames = append(c.DNSNames, host)
		}
	}
	return c
}

// Fits reports whether c is for this leaf and far from expiry.
func (l Leaf) Fits(c *x509.Certificate, now time.Time) bool {
	want := l.template()
	return now.Add(renewWithin).Before(c.NotAfter) &&
		c.Subject.CommonName == l.User &&
		slices.Equal(slices.Sorted(slices.Values(c.Subject.Organization)), slices.Sorted(slices.Values(l.Groups))) &&
		slices.Equal(c.DNSNames, want.DNSNames) &&
		slices.EqualFunc(c.IPAddresses, want.IPAddresses, net.IP.Equal)
}

// Sign returns a PEM certificate for key, followed by any intermediate CAs.
func (ca *CA) Sign(leaf Leaf, key crypto.PublicKey, now time.Time) ([]byte, error) {
	template := leaf.template()
	template.NotBefore, template.NotAfter = beginning(), now.Add(leafLifetime)
	c, err := create(template, ca.Chain[0], key, ca.key)
	if err != nil {
		return nil, err
	}
	return Encode(append([]*x509.Certificate{c}, ca.intermediates()...)...), nil
}

// Ensure leaves a good certificate and key in files, and reports whether it had to write any.
func (ca *CA) Ensure(files Pair, leaf Leaf, now time.Time) (renewed bool, err error) {
	getKey := EnsureKey
	if files.RotationRequested() {
		getKey = NewKey
	}
	key, err := getKey(files.Key())
	if err != nil {
		return false, err
	}
	chain, err := ReadChain(files.Cert(), key.Public())
	if err == nil && leaf.Fits(chain[0], now) && IssuedBy(chain[0], ca.Chain[0]) && slices.EqualFunc(chain[1:], ca.intermediates(), (*x509.Certificate).Equal) {
		return false, nil
	}
	text, err := ca.Sign(leaf, key.Public(), now)
	if err == nil {
		err = atomicfile.Write(files.Cert(), text, 0o644)
	}
	if err != nil {
		return false, err
	}
	return true, files.Rotated()
}

// SelfSigned returns a certificate that only shows who holds key. It is valid
// whatever the clock says.
func SelfSigned(leaf Leaf, key crypto.Signer) (*tls.Certificate, error) {
	template := leaf.template()
	template.NotBefore, template.NotAfter = beginning(), beginning().AddDate(8000, 0, 0)
	c, err := create(template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{c.Raw}, PrivateKey: key, Leaf: c}, nil
}

func create(template, parent *x509.Certificate, key crypto.PublicKey, signer crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, signer)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
