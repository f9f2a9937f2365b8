package keyring

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/hpke"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"skerry/internal/certs"
	"skerry/internal/token"
)

const (
	// slowRounds makes guessing a token that a person chose slow. A random one needs none.
	slowRounds = 600_000
	purpose    = "skerry keyring"
)

// ErrLocked means that neither a token nor this server's key opens a sealed ring.
var ErrLocked = errors.New("the token does not open the cluster's keys")

// Sealed is a ring under a key of its own. The server token opens that key, and
// so does each server's: one that missed a new token still gets the ring.
type Sealed struct {
	Version  int      `json:"version"`
	Edition  string   `json:"edition"`
	Rounds   int      `json:"rounds"`
	ByToken  []byte   `json:"byToken"`
	ByServer [][]byte `json:"byServer"`
	Box      []byte   `json:"box"`
}

// ServerKey is the key by which a server is known, and opens rings.
type ServerKey struct{ private *ecdh.PrivateKey }

// EnsureServerKey reads the key at path, making it if it is missing or damaged.
func EnsureServerKey(path string) (ServerKey, error) {
	stored, err := certs.EnsureKey(path)
	if err != nil {
		return ServerKey{}, err
	}
	key, ok := stored.(*ecdsa.PrivateKey)
	if !ok {
		return ServerKey{}, fmt.Errorf("%s is not a key that Skerry made", path)
	}
	private, err := key.ECDH()
	return ServerKey{private}, err
}

// Public is what Seal takes.
func (k ServerKey) Public() []byte { return k.private.PublicKey().Bytes() }

// Seal gives the ring a new edition, and returns it as the datastore keeps it.
func Seal(r *Ring, servers [][]byte) ([]byte, error) {
	r.Edition = rand.Text()
	s := Sealed{Version: version, Edition: r.Edition, Rounds: slowRounds}
	if token.IsRandomPassword(r.Token) {
		s.Rounds = 1
	}
	key := Random(32)
	s.Box, s.ByToken = box(key).Seal(nil, nil, r.encode(), nil), box(s.stretch(r.Token)).Seal(nil, nil, key, nil)
	for _, server := range servers {
		public, err := hpke.DHKEM(ecdh.P256()).NewPublicKey(server)
		if err != nil {
			return nil, err
		}
		wrapped, err := hpke.Seal(public, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(purpose), key)
		if err != nil {
			return nil, err
		}
		s.ByServer = append(s.ByServer, wrapped)
	}
	return json.Marshal(s)
}

// ParseSealed reads what Seal returned.
func ParseSealed(text []byte) (Sealed, error) {
	var s Sealed
	err := json.Unmarshal(text, &s)
	if s.Version > version {
		return s, tooNew(s.Version)
	}
	if err != nil || s.Edition == "" || s.Rounds < 1 || s.Rounds > 10*slowRounds {
		return s, errors.New("the cluster's sealed keys are damaged")
	}
	return s, nil
}

// Open tries a server's key, unless it is the zero one, and then the passwords of tokens.
func (s Sealed) Open(own ServerKey, passwords ...string) (*Ring, error) {
	if own.private != nil {
		private, err := hpke.NewDHKEMPrivateKey(own.private)
		if err != nil {
			return nil, err
		}
		for _, wrapped := range s.ByServer {
			if key, err := hpke.Open(private, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(purpose), wrapped); err == nil {
				return s.openWith(key)
			}
		}
	}
	for _, password := range passwords {
		if key, err := box(s.stretch(password)).Open(nil, nil, s.ByToken, nil); err == nil {
			return s.openWith(key)
		}
	}
	return nil, ErrLocked
}

func (s Sealed) openWith(key []byte) (*Ring, error) {
	if len(key) != 32 {
		return nil, ErrLocked
	}
	text, err := box(key).Open(nil, nil, s.Box, nil)
	if err != nil {
		return nil, errors.New("the cluster's sealed keys are damaged")
	}
	return parse(text)
}

func (s Sealed) stretch(password string) []byte {
	key, _ := pbkdf2.Key(sha256.New, password, []byte(purpose+s.Edition), s.Rounds, 32) // the length is valid
	return key
}

func box(key []byte) cipher.AEAD {
	block, _ := aes.NewCipher(key) // the length is valid
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// Random returns a new key.
func Random(size int) []byte {
	key := make([]byte, size)
	_, _ = rand.Read(key) // it never fails
	return key
}
