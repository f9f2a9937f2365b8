// Package pki keeps the cluster's CAs and issues its certificates.
package pki

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/internal/wire"
)

// The CAs, by the names of their files.
const (
	ServerCA        = "server-ca"
	ClientCA        = "client-ca"
	RequestHeaderCA = "request-header-ca"
	// NodeCA signs nodes' serving certificates. A node names its own
	// addresses, so with ServerCA it could pose as a server.
	NodeCA = "node-ca"
)

// Dir is the folder of the cluster's keys and certificates.
type Dir string

// Pair returns the files of a CA or a leaf.
func (d Dir) Pair(name string) certs.Pair { return certs.Pair(filepath.Join(string(d), name)) }

// ServiceKey is the file of the key that signs service-account tokens.
func (d Dir) ServiceKey() string { return d.Pair("service").Key() }

// Authority is the cluster's CAs.
type Authority struct {
	Dir
	cas map[string]*certs.CA
	now func() time.Time
}

// Open reads the CAs in dir. Only for a cluster that has never run does it
// make the missing ones: a new CA would lock out every client of an old cluster.
func Open(dir Dir, newCluster bool, now func() time.Time) (*Authority, error) {
	a := &Authority{Dir: dir, cas: map[string]*certs.CA{}, now: now}
	for _, name := range []string{ServerCA, ClientCA, RequestHeaderCA, NodeCA} {
		files := dir.Pair(name)
		ca, err := certs.ReadCA(files)
		// The certificate is written last, so a key alone is from a start that was cut short.
		if newCluster && missing(files.Cert()) {
			ca, err = certs.NewCA(files, name, now())
		} else if err != nil {
			err = irreplaceable("CA", err)
		}
		if err != nil {
			return nil, err
		}
		a.cas[name] = ca
	}
	if newCluster && missing(dir.ServiceKey()) {
		_, err := certs.NewKey(dir.ServiceKey())
		return a, err
	}
	if _, err := certs.ReadKey(dir.ServiceKey()); err != nil {
		return nil, irreplaceable("service-account key", err)
	}
	return a, nil
}

func missing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func irreplaceable(what string, err error) error {
	return health.Problemf("restore the file from a backup; Skerry never replaces it, because every client would be locked out",
		"the cluster's %s is damaged: %w", what, err)
}

// Ensure leaves a good certificate and key under name, signed by the named CA.
func (a *Authority) Ensure(name, ca string, leaf certs.Leaf) error {
	return a.cas[ca].Ensure(a.Pair(name), leaf, a.now())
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
	return &wire.NodeCredentials{
		ServerCA: a.PEM(ServerCA), ClientCA: a.PEM(ClientCA), NodeCA: a.PEM(NodeCA),
		ClientCert: client, ServingCert: serving,
	}, nil
}

// Signed reports whether the named CA signed c, however long ago.
func (a *Authority) Signed(ca string, c *x509.Certificate) bool {
	return c.CheckSignatureFrom(a.cas[ca].Chain[0]) == nil
}

// PEM returns the named CA's certificates.
func (a *Authority) PEM(ca string) string { return string(certs.Encode(a.cas[ca].Chain...)) }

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
