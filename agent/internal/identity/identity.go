// Package identity keeps the node's keys and certificates.
package identity

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/cert"

	"skerry/internal/atomicfile"
	"skerry/internal/certs"
	"skerry/internal/wire"
)

// Dir is the folder of a node's identity.
type Dir string

// Client is how the node proves who it is.
func (d Dir) Client() certs.Pair { return certs.Pair(d.file("client")) }

// Serving is what the kubelet serves with.
func (d Dir) Serving() certs.Pair { return certs.Pair(d.file("serving")) }

// ServerCA is the file of the CA that vouches for servers.
func (d Dir) ServerCA() string { return d.file("server-ca.crt") }

// ClientCA is the file of the CA that vouches for clients.
func (d Dir) ClientCA() string { return d.file("client-ca.crt") }

// NodeCA is the file of the CA that vouches for nodes' listeners.
func (d Dir) NodeCA() string { return d.file("node-ca.crt") }

func (d Dir) file(name string) string { return filepath.Join(string(d), name) }

// Fits reports whether the stored certificates are whole, far from expiry, and
// for this name and these addresses.
func (d Dir) Fits(node wire.NodeRequest, now time.Time) bool {
	leaf := certs.Leaf{User: wire.NodeUser(node.Name), Groups: []string{wire.NodeGroup}}
	serving := leaf
	serving.Hosts = node.Hosts()
	return d.TrustedCAs() != nil && !d.Client().RotationRequested() && fits(d.Client(), d.ClientCA(), leaf, now) && fits(d.Serving(), d.NodeCA(), serving, now)
}

func fits(files certs.Pair, caFile string, leaf certs.Leaf, now time.Time) bool {
	key, err := certs.ReadKey(files.Key())
	if err != nil {
		return false
	}
	chain, err := certs.ReadChain(files.Cert(), key.Public())
	if err != nil {
		return false
	}
	ca, err := cert.CertsFromFile(caFile)
	return err == nil && certs.IssuedBy(chain[0], ca[0]) && leaf.Fits(chain[0], now)
}

// Whole reports whether the kubelet can start with what is stored, however old.
func (d Dir) Whole() bool {
	_, serving := d.Serving().Load()
	_, client := certs.ReadKey(d.Client().Key())
	_, clientCA := cert.CertsFromFile(d.ClientCA())
	return d.TrustedCAs() != nil && errors.Join(serving, client, clientCA) == nil
}

// TrustedCAs returns the certificates that vouch for servers, if the node has any.
func (d Dir) TrustedCAs() []*x509.Certificate {
	trusted, _ := cert.CertsFromFile(d.ServerCA())
	return trusted
}

// Trust names the CAs that the node has. It is empty if that is not known.
func (d Dir) Trust() (trust wire.Trust) {
	text, _ := os.ReadFile(d.file(trustFile))
	_ = json.Unmarshal(text, &trust) // the next connect makes a damaged file again
	return trust
}

const trustFile = "trust.json"

// Proof returns the certificate to show to servers. They go by its key, so one
// that the node signs itself is enough to get a real one.
func (d Dir) Proof(node string) (*tls.Certificate, error) {
	stored, err := d.Client().Load()
	if err == nil && stored.Leaf.Subject.CommonName == wire.NodeUser(node) {
		return stored, nil
	}
	key, err := certs.EnsureKey(d.Client().Key())
	if err != nil {
		return nil, err
	}
	return certs.SelfSigned(certs.Leaf{User: wire.NodeUser(node)}, key)
}

// Renew gets new certificates for the node's keys, which it makes if need be
// and which never leave the node.
func (d Dir) Renew(ctx context.Context, node wire.NodeRequest, issue wire.Issuer) error {
	client, err := certs.EnsureKey(d.Client().Key())
	if err != nil {
		return err
	}
	serving, err := certs.EnsureKey(d.Serving().Key())
	if err != nil {
		return err
	}
	return d.certify(ctx, node, issue, client, serving)
}

// Replace is Renew with new keys, so that copies of revoked ones stay useless.
// The old keys remain if the server refuses.
func (d Dir) Replace(ctx context.Context, node wire.NodeRequest, issue wire.Issuer) error {
	client, err := certs.GenerateKey()
	if err != nil {
		return err
	}
	serving, err := certs.GenerateKey()
	if err != nil {
		return err
	}
	if err := d.certify(ctx, node, issue, client, serving); err != nil {
		return err
	}
	return errors.Join(certs.WriteKey(d.Client().Key(), client), certs.WriteKey(d.Serving().Key(), serving))
}

func (d Dir) certify(ctx context.Context, node wire.NodeRequest, issue wire.Issuer, client, serving crypto.Signer) (err error) {
	if node.ClientCSR, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, client); err != nil {
		return err
	}
	if node.ServingCSR, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, serving); err != nil {
		return err
	}
	issued, err := issue(ctx, node)
	if err != nil {
		return err
	}
	for path, text := range map[string]string{
		d.ServerCA(): issued.ServerCA, d.ClientCA(): issued.ClientCA, d.NodeCA(): issued.NodeCA,
		d.Serving().Cert(): issued.ServingCert, d.Client().Cert(): issued.ClientCert,
	} {
		if err := atomicfile.Write(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	// Last, so that a renewal that is cut short is done again.
	trust, err := json.Marshal(issued.Trust)
	return errors.Join(err, atomicfile.Write(d.file(trustFile), trust, 0o644), d.Client().Rotated())
}
