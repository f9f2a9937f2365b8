// Package keyring holds the secrets that all of a cluster's servers share. The
// datastore has them sealed, and each server keeps a copy to start from.
package keyring

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/supervise"
)

const version = 1

// Ring is a cluster's secrets. Keys and certificates are PEM.
type Ring struct {
	Version int `json:"version"`
	// Edition is new with each change. It is empty until the ring has been stored in a datastore.
	Edition string `json:"edition"`

	// Token is the server token's password.
	Token string `json:"token"`
	// RetiredTokens are hashes of earlier ones.
	RetiredTokens []string `json:"retiredTokens,omitempty"`

	CAs map[string]CA `json:"cas"`
	// PastServerCAs are the files that older tokens pin.
	PastServerCAs     []string `json:"pastServerCAs,omitempty"`
	ServiceKey        string   `json:"serviceKey"`
	FormerServiceKeys string   `json:"formerServiceKeys,omitempty"`

	// GossipKey never changes, so it also tells one cluster from another.
	GossipKey []byte  `json:"gossipKey"`
	Secrets   Secrets `json:"secrets"`
}

// CA is one of the cluster's CAs.
type CA struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
	// Former are the certificates of replaced CAs that are still trusted.
	Former  []string `json:"former,omitempty"`
	Bridges string   `json:"bridges,omitempty"`
}

// Secrets says how Secrets are encrypted.
type Secrets struct {
	Active Key `json:"active"`
	// Other is the next key or the last, depending on the stage.
	Other Key    `json:"other,omitzero"`
	Stage string `json:"stage"`
}

// Key encrypts Secrets.
type Key struct {
	Name     string `json:"name"`
	Provider string `json:"provider"`
	Secret   []byte `json:"secret,omitempty"`
}

// Clone returns a copy that shares nothing.
func (r *Ring) Clone() *Ring {
	clone, _ := parse(r.encode()) // it was valid
	return clone
}

func (r *Ring) encode() []byte {
	stamped := *r
	stamped.Version = version
	text, _ := json.Marshal(stamped) // it has only texts and bytes
	return text
}

func parse(text []byte) (*Ring, error) {
	var r Ring
	err := json.Unmarshal(text, &r)
	if r.Version > version {
		return nil, tooNew(r.Version)
	}
	if err != nil || r.Token == "" || len(r.CAs) == 0 {
		return &r, errors.New("the cluster's keys are damaged")
	}
	return &r, nil
}

func tooNew(found int) error {
	return supervise.BadSettings(health.Problemf("run the newer Skerry that wrote them",
		"the cluster's keys have format version %d, which is newer than this release's %d", found, version))
}

// File is a server's copy of the ring.
type File string

// Read returns the copy.
func (f File) Read() (*Ring, error) {
	text, err := os.ReadFile(string(f))
	if err != nil {
		return nil, err
	}
	r, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f, err)
	}
	return r, nil
}

// Write replaces the copy.
func (f File) Write(r *Ring) error { return atomicfile.Write(string(f), r.encode(), 0o600) }
