package certs

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newTestCA(now time.Time) *CA {
	certificate, key, err := NewCA("test", now)
	return must(ParseCA(must(certificate, err), key))
}

// reissued is the same key under another certificate.
func reissued(ca *CA, name string, issuer *CA) *CA {
	template := *ca.Chain[0]
	template.RawSubject, template.Subject.CommonName = nil, name
	own := must(create(&template, issuer.Chain[0], ca.key.Public(), issuer.key))
	return &CA{Chain: []*x509.Certificate{own, issuer.Chain[0]}, key: ca.key}
}

func TestEnsure(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	ca := newTestCA(now)
	files := Pair(filepath.Join(dir, "leaf"))
	leaf := Leaf{User: "u", Groups: []string{"b", "a"}, Hosts: []string{"name", "10.0.0.1", "::1", "name"}}
	ensure := func(ca *CA, leaf Leaf, now time.Time) *x509.Certificate {
		if _, err := ca.Ensure(files, leaf, now); err != nil {
			t.Fatal(err)
		}
		return must(ReadChain(files.Cert(), must(ReadKey(files.Key())).Public()))[0]
	}

	first := ensure(ca, leaf, now)
	roots := x509.NewCertPool()
	roots.AddCert(ca.Chain[0])
	if _, err := first.Verify(x509.VerifyOptions{Roots: roots, DNSName: "10.0.0.1", CurrentTime: time.Unix(0, 0)}); err != nil {
		t.Errorf("a clock in 1970 refuses the certificate: %v", err)
	}
	if !first.Equal(ensure(ca, leaf, now.Add(200*day))) {
		t.Error("a good certificate was replaced")
	}

	moved := leaf
	moved.Hosts = []string{"name", "10.0.0.2"}
	for reason, again := range map[string]func() *x509.Certificate{
		"near expiry": func() *x509.Certificate { return ensure(ca, leaf, now.Add(250*day)) },
		"new address": func() *x509.Certificate { return ensure(ca, moved, now) },
		"expired":     func() *x509.Certificate { return ensure(ca, leaf, now.Add(400*day)) },
		"another CA":  func() *x509.Certificate { return ensure(newTestCA(now), leaf, now) },
		"renamed CA":  func() *x509.Certificate { return ensure(reissued(ca, "renamed", newTestCA(now)), leaf, now) },
		"new chain": func() *x509.Certificate {
			return ensure(reissued(ca, ca.Chain[0].Subject.CommonName, newTestCA(now)), leaf, now)
		},
		"asked for": func() *x509.Certificate {
			must(0, files.RequestRotation())
			return ensure(ca, leaf, now)
		},
		"emptied key": func() *x509.Certificate {
			must(0, os.Truncate(files.Key(), 0))
			return ensure(ca, leaf, now)
		},
	} {
		if before := ensure(ca, leaf, now); before.Equal(again()) {
			t.Errorf("%s: the certificate was kept", reason)
		}
	}
}
