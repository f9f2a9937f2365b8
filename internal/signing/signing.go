// Package signing makes and checks the signatures of releases and bundles:
// ECDSA on P-256 over SHA-256, which an installer can check with any OpenSSL.
package signing

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

const (
	maxKeyFile = 64 << 10
	fixKey     = "make a key with `skerry bundle keygen`"
)

// Signer is a private key.
type Signer struct{ key *ecdsa.PrivateKey }

// NewSigner makes a key.
func NewSigner() (*Signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &Signer{key}, err
}

// LoadSigner reads a private key in PEM.
func LoadSigner(path string) (*Signer, error) {
	text, err := textfile.Read(path, maxKeyFile)
	if err != nil {
		return nil, err
	}
	for _, block := range blocks(text) {
		parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
		if err != nil {
			parsed, err = x509.ParseECPrivateKey(block.Bytes)
		}
		if key, ok := parsed.(*ecdsa.PrivateKey); err == nil && ok && key.Curve == elliptic.P256() {
			return &Signer{key}, nil
		}
	}
	return nil, health.Problemf(fixKey, "%s holds no unencrypted private P-256 key", path)
}

// PEM returns the private key as LoadSigner reads it.
func (s *Signer) PEM() []byte {
	der, _ := x509.MarshalPKCS8PrivateKey(s.key) // the curve is known
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

// Public returns the key that checks the Signer's signatures.
func (s *Signer) Public() Key { return Key{key: &s.key.PublicKey} }

// Sign gives the same signature for the same message, so that builds are reproducible.
func (s *Signer) Sign(message []byte) ([]byte, error) {
	sum := sha256.Sum256(message)
	return s.key.Sign(nil, sum[:], crypto.SHA256)
}

// Key is a public key.
type Key struct {
	// Source says where it came from.
	Source string
	key    *ecdsa.PublicKey
}

// DER returns the key as a SubjectPublicKeyInfo.
func (k Key) DER() []byte {
	der, _ := x509.MarshalPKIXPublicKey(k.key) // the curve is known
	return der
}

// PEM returns the key as ParseKeys reads it.
func (k Key) PEM() []byte { return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: k.DER()}) }

// ID is a short name by which people tell keys apart.
func (k Key) ID() string {
	sum := sha256.Sum256(k.DER())
	return hex.EncodeToString(sum[:8])
}

// ParseKeys reads one or more public keys in PEM.
func ParseKeys(source string, text []byte) (keys Keys, err error) {
	for _, block := range blocks(text) {
		if bytes.Contains([]byte(block.Type), []byte("PRIVATE")) {
			return nil, health.Problemf("keep it secret, and use its .pub file here", "%s is a private key", source)
		}
		key, err := parseKey(source, block.Bytes)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, health.Problemf("use the .pub file of `skerry bundle keygen`", "%s holds no public key in PEM", source)
	}
	return keys, nil
}

// LoadKeys is ParseKeys for a file.
func LoadKeys(path string) (Keys, error) {
	text, err := textfile.Read(path, maxKeyFile)
	if err != nil {
		return nil, err
	}
	return ParseKeys(path, text)
}

func parseKey(source string, der []byte) (Key, error) {
	parsed, err := x509.ParsePKIXPublicKey(der)
	if key, ok := parsed.(*ecdsa.PublicKey); err == nil && ok && key.Curve == elliptic.P256() {
		return Key{source, key}, nil
	}
	return Key{}, health.Problemf(fixKey, "%s is not a public P-256 key", source)
}

// blocks forgives the indentation of a key that was pasted from a page or a YAML file.
func blocks(text []byte) (all []*pem.Block) {
	var trimmed []byte
	for line := range bytes.Lines(text) {
		trimmed = append(append(trimmed, bytes.TrimSpace(line)...), '\n')
	}
	for block, rest := pem.Decode(trimmed); block != nil; block, rest = pem.Decode(rest) {
		all = append(all, block)
	}
	return all
}

// Keys are those that someone trusts.
type Keys []Key

// ErrUntrusted means that a message was altered, or signed by a stranger.
var ErrUntrusted = errors.New("no trusted key has signed it")

// Verify returns the key that signed message, or ErrUntrusted.
func (keys Keys) Verify(message, signature []byte) (Key, error) {
	sum := sha256.Sum256(message)
	for _, k := range keys {
		if ecdsa.VerifyASN1(k.key, sum[:], signature) {
			return k, nil
		}
	}
	return Key{}, ErrUntrusted
}
