package pki

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"skerry/internal/certs"
	"skerry/server/internal/keyring"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pkcs8(key crypto.PrivateKey) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}))
}

// userCA makes a CA under parent, or a root if that is the zero CA.
func userCA(parent keyring.CA, changes ...func(*x509.Certificate)) keyring.CA {
	key := must(certs.GenerateKey())
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().AddDate(5, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	for _, change := range changes {
		change(template)
	}
	issuer, signer := template, key
	if parent.Cert != "" {
		issuer, signer = chainOf(parent)[0], must(certs.ParseKey([]byte(parent.Key)))
	}
	der := must(x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), signer))
	return keyring.CA{Cert: string(certs.Encode(&x509.Certificate{Raw: der})) + parent.Cert, Key: pkcs8(key)}
}

func newRing(given map[string]keyring.CA) *keyring.Ring {
	set := Set{CAs: given}
	must(0, set.Complete(time.Now()))
	return &keyring.Ring{Token: "token", CAs: set.CAs, ServiceKey: set.ServiceKey}
}

func only(name string, ca keyring.CA) Set { return Set{CAs: map[string]keyring.CA{name: ca}} }

func accepts(trusted, chain []*x509.Certificate) bool {
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: certs.Pool(trusted...), Intermediates: certs.Pool(chain[1:]...), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	return err == nil
}

// Whoever trusts any CA of the past accepts today's certificates, and today's
// servers accept just those of the past that no --finish has ended.
func TestRotationsInAnyOrder(t *testing.T) {
	for seed := range uint64(4) {
		random, root := mathrand.New(mathrand.NewPCG(seed, 0)), userCA(keyring.CA{})
		r := newRing(map[string]keyring.CA{})
		var anchors, leaves [][]*x509.Certificate
		var pins []string
		for firstTrusted := 0; len(leaves) < 8; {
			a := must(New(r.Clone(), time.Now))
			leaf := must(cert.ParseCertsPEM(must(a.cas[ServerCA].Sign(certs.Leaf{User: "u"}, must(certs.GenerateKey()).Public(), time.Now()))))
			own := a.cas[ServerCA].Chain
			anchors, leaves, pins = append(anchors, own[:1], own[len(own)-1:]), append(leaves, leaf), append(pins, Pin(r))
			for i, anchor := range anchors {
				if !accepts(anchor, leaf) {
					t.Fatalf("seed %d: a client of CA %d refuses a certificate of CA %d", seed, i/2, len(leaves)-1)
				}
			}
			for i, old := range leaves {
				if want := i >= firstTrusted; accepts(a.Trusted(ServerCA), old) != want || a.Signed(ServerCA, old[0]) != want {
					t.Fatalf("seed %d: that CA %d accepts a certificate of CA %d is not %t", seed, len(leaves)-1, i, want)
				}
				if pinned := chainOf(keyring.CA{Cert: a.PinnedCA(pins[i])}); !pinned[len(pinned)-1].Equal(anchors[2*i+1][0]) {
					t.Fatalf("seed %d: a token of CA %d is shown another root", seed, i)
				}
			}
			next := userCA([]keyring.CA{{}, root, userCA(root)}[random.IntN(3)])
			must(0, Rotate(r, only(ServerCA, next), time.Now(), false))
			if random.IntN(3) == 0 && Distrust(r) {
				firstTrusted = len(leaves)
			}
		}
	}
}

func TestACAThatCannotVouchNeedsForce(t *testing.T) {
	for name, change := range map[string]func(*x509.Certificate){
		"expired":       func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) },
		"path length 0": func(c *x509.Certificate) { c.MaxPathLenZero = true },
	} {
		r, next := newRing(only(ClientCA, userCA(keyring.CA{}, change)).CAs), only(ClientCA, userCA(keyring.CA{}))
		if err := Rotate(r.Clone(), next, time.Now(), false); err == nil {
			t.Errorf("%s: clients were locked out unasked", name)
		}
		if err := Rotate(r, next, time.Now(), true); err != nil || r.CAs[ClientCA].Key != next.CAs[ClientCA].Key {
			t.Errorf("%s: force did not replace it: %v", name, err)
		}
	}
}

func TestAUsersFilesAreChecked(t *testing.T) {
	root := userCA(keyring.CA{})
	a, b := userCA(root), userCA(root)
	alone := func(ca keyring.CA) keyring.CA {
		return keyring.CA{Cert: string(certs.Encode(chainOf(ca)[0])), Key: ca.Key}
	}
	expired := userCA(keyring.CA{}, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) })
	_, edwards, _ := ed25519.GenerateKey(nil)
	type files = map[string]keyring.CA
	for i, c := range []struct {
		files   files
		refusal string
	}{
		{files{ServerCA: a, ClientCA: b, "service": {Key: a.Key + b.Key}}, ""},
		{files{ServerCA: alone(a), ClientCA: {Cert: b.Cert + root.Cert, Key: b.Key}}, ""},
		{files{ServerCA: {Cert: strings.ReplaceAll("\ufeff"+a.Cert, "\n", "\r\n"), Key: "Bag Attributes\n" + a.Key}}, ""},
		{files{ServerCA: {Cert: a.Cert}}, "server-ca.key"},
		{files{ServerCA: {Cert: a.Cert, Key: b.Key}}, "does not belong to its key"},
		{files{ServerCA: {Cert: a.Cert + b.Cert, Key: a.Key}}, "did not issue it"},
		{files{ServerCA: {Cert: a.Cert[:len(a.Cert)-40], Key: a.Key}}, "cannot be read"},
		{files{ServerCA: {Cert: strings.Replace(userCA(a).Cert, alone(a).Cert, "-----BEGIN CERTIFICATE-----\n?\n", 1), Key: a.Key}}, "cannot be read"},
		{files{ServerCA: userCA(root, func(c *x509.Certificate) { c.IsCA = false })}, "not a CA's"},
		{files{ServerCA: userCA(root, func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageDigitalSignature })}, "keyCertSign"},
		{files{ServerCA: expired}, "expired"},
		{files{ServerCA: userCA(expired)}, "expired"},
		{files{ClientCA: a, EtcdCA: a}, "would vouch"},
		{files{ClientCA: alone(a), EtcdCA: root}, "etcd-ca would vouch"},
		{files{ServerCA: a, NodeCA: b}, "pose as a server"},
		{files{ServerCA: a, NodeCA: alone(b)}, "pose as a server"},
		{files{"service": {Key: pkcs8(edwards)}}, "another kind"},
		{files{"service": {Key: "text"}}, "no private key"},
	} {
		dir := Dir(t.TempDir())
		for name, ca := range c.files {
			for path, text := range map[string]string{dir.Pair(name).Cert(): ca.Cert, dir.Pair(name).Key(): ca.Key} {
				if text != "" {
					must(0, os.WriteFile(path, []byte(text), 0o600))
				}
			}
		}
		set, err := ReadSet(dir)
		if err == nil {
			err = Rotate(newRing(files{}), set, time.Now(), false)
		}
		if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("case %d gave %v, want %q", i, err, c.refusal)
		}
		if verifiers, _ := keyutil.ParsePublicKeysPEM([]byte(set.ServiceKey)); err == nil && len(verifiers) != strings.Count(c.files["service"].Key, "BEGIN") {
			t.Errorf("case %d: the API server finds %d service-account keys", i, len(verifiers))
		}
	}
}

func FuzzUserCA(f *testing.F) {
	sample, r := userCA(userCA(keyring.CA{})), newRing(map[string]keyring.CA{})
	f.Add(sample.Cert, sample.Key)
	f.Fuzz(func(t *testing.T, certificate, key string) {
		_, _ = serviceKeys([]byte(key))
		if rotated := r.Clone(); Rotate(rotated, only(ServerCA, keyring.CA{Cert: certificate, Key: key}), time.Now(), true) == nil {
			if _, err := New(rotated, time.Now); err != nil {
				t.Errorf("no server could start after this rotation: %v", err)
			}
		}
	})
}
