// Package certs makes, stores and checks keys and certificates.
package certs

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"skerry/internal/atomicfile"
)

// Pair is the path of a certificate and its key, less the extension.
type Pair string

// Cert is the certificate's file.
func (p Pair) Cert() string { return string(p) + ".crt" }

// Key is the key's file.
func (p Pair) Key() string { return string(p) + ".key" }

// Load reads both, as they are now.
func (p Pair) Load() (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(p.Cert(), p.Key())
	return &pair, err
}

// GenerateKey makes a key. P-256 takes a small device microseconds where RSA
// takes seconds.
func GenerateKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// WriteKey stores a key as PEM.
func WriteKey(path string, key crypto.Signer) error {
	text, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, 0o600)
}

// NewKey makes a key and stores it at path.
func NewKey(path string) (crypto.Signer, error) {
	key, err := GenerateKey()
	if err != nil {
		return nil, err
	}
	return key, WriteKey(path, key)
}

// ReadKey reads a PEM key.
func ReadKey(path string) (crypto.Signer, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, err := ParseKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return key, nil
}

// ParseKey reads a key from PEM.
func ParseKey(text []byte) (crypto.Signer, error) {
	key, err := keyutil.ParsePrivateKeyPEM(text)
	signer, ok := key.(crypto.Signer)
	if err != nil || !ok {
		return nil, errors.New("holds no private key, or only one with a passphrase")
	}
	return signer, nil
}

// EnsureKey reads a key that can be replaced, making it if it is missing or damaged.
func EnsureKey(path string) (crypto.Signer, error) {
	if key, err := ReadKey(path); err == nil {
		return key, nil
	}
	return NewKey(path)
}

// ReadChain reads a PEM file whose first certificate must belong to key.
func ReadChain(path string, key crypto.PublicKey) ([]*x509.Certificate, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	chain, err := cert.ParseCertsPEM(text)
	if err != nil {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	if !SameKey(chain[0].PublicKey, key) {
		return nil, errors.New(path + " does not belong to its key")
	}
	return chain, nil
}

// SameKey reports whether two public keys are equal.
func SameKey(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && key.Equal(b)
}

// IssuedBy reports whether issuer signed c, and under its present name.
func IssuedBy(c, issuer *x509.Certificate) bool {
	return bytes.Equal(c.RawIssuer, issuer.RawSubject) && c.CheckSignatureFrom(issuer) == nil
}

// Encode returns certificates as PEM.
func Encode(chain ...*x509.Certificate) []byte {
	var text []byte
	for _, c := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: c.Raw})...)
	}
	return text
}

// Pool returns a pool of certificates.
func Pool(list ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range list {
		pool.AddCert(c)
	}
	return pool
}
