// Package identity keeps the node's keys and certificates.
package identity

import (
	"context"
	"crypto/rand"
	"crypto/x509"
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
	_, err := cert.CertsFromFile(d.ServerCA())
	return err == nil && fits(d.Client(), d.ClientCA(), leaf, now) && fits(d.Serving(), d.NodeCA(), serving, now)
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
	return err == nil && chain[0].CheckSignatureFrom(ca[0]) == nil && leaf.Fits(chain[0], now)
}

// Renew gets new certificates for the node's keys, which it makes if need be
// and which never leave the node.
func (d Dir) Renew(ctx context.Context, node wire.NodeRequest, issue wire.Issuer) (err error) {
	if node.ClientCSR, err = request(d.Client()); err != nil {
		return err
	}
	if node.ServingCSR, err = request(d.Serving()); err != nil {
		return err
	}
	issued, err := issue(ctx, node)
	if err != nil {
		return err
	}
	// The client certificate comes last: with it in place, so is the rest.
	for _, file := range [][2]string{
		{d.ServerCA(), issued.ServerCA},
		{d.ClientCA(), issued.ClientCA},
		{d.NodeCA(), issued.NodeCA},
		{d.Serving().Cert(), issued.ServingCert},
		{d.Client().Cert(), issued.ClientCert},
	} {
		if err := atomicfile.Write(file[0], []byte(file[1]), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func request(files certs.Pair) ([]byte, error) {
	key, err := certs.EnsureKey(files.Key())
	if err != nil {
		return nil, err
	}
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
}
