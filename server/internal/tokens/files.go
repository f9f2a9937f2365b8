// Package tokens keeps the tokens that a server accepts.
package tokens

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/textfile"
	"skerry/internal/token"
	"skerry/server/internal/keyring"
	"skerry/server/internal/pki"
)

const (
	serverFile = "token"
	agentFile  = "agent-token"
)

// Files is the folder in which people find the server token and the agent token.
type Files string

func (f Files) path(name string) string { return filepath.Join(string(f), name) }

// Stored returns the password of the server token's file, if it can be read.
func (f Files) Stored() string {
	text, _ := textfile.Read(f.path(serverFile), 4096)
	return Password(string(text))
}

// Write stores the ring's token, and the agent token if the settings have one.
func (f Files) Write(r *keyring.Ring, agent string) error {
	if err := errors.Join(f.write(serverFile, full(r, token.ServerUser, r.Token)), f.link("node-token")); err != nil {
		return err
	}
	if agent == "" {
		return f.link(agentFile)
	}
	return f.write(agentFile, full(r, token.AgentUser, Password(agent)))
}

func (f Files) write(name, text string) error {
	return atomicfile.Write(f.path(name), []byte(text+"\n"), 0o600)
}

func (f Files) link(name string) error {
	if target, _ := os.Readlink(f.path(name)); target == serverFile {
		return nil
	}
	_ = os.Remove(f.path(name)) // Symlink reports the reason
	return os.Symlink(serverFile, f.path(name))
}

// Check refuses a token in the settings that never was the cluster's.
func (f Files) Check(r *keyring.Ring, given string) error {
	switch password := Password(given); {
	case given == "" || password == r.Token:
	case Retired(r, password):
		// Refusing would keep a server down after its next power cut.
		log.Warnf("The token in the settings was rotated away, and is ignored. Fix: remove it, or copy the new one from %s", f.path(serverFile))
	default:
		return health.Problemf("leave it out, or change the cluster's with `skerry token rotate`", "--token is not this cluster's token")
	}
	return nil
}

// Password returns a token's secret part, or nothing for a text that is no token.
func Password(text string) string {
	parsed, _ := token.Parse(text)
	return parsed.Secret
}

// rotate replaces the server token, with a random one if next is empty.
func rotate(r *keyring.Ring, next string) error {
	fresh, err := token.Parse(cmp.Or(next, token.NewPassword()))
	if err == nil {
		r.Token, r.RetiredTokens = fresh.Secret, append(r.RetiredTokens, retired(r, r.Token))
	}
	return err
}

// Retired reports whether a password was once the cluster's.
func Retired(r *keyring.Ring, password string) bool {
	return password != r.Token && slices.Contains(r.RetiredTokens, retired(r, password))
}

func retired(r *keyring.Ring, password string) string {
	return fmt.Sprintf("%x", sha256.Sum256(append([]byte(password), r.GossipKey...)))
}

func full(r *keyring.Ring, user, secret string) string {
	return token.Token{CAHash: pki.Pin(r), User: user, Secret: secret}.Text()
}

// equal takes the same time whatever the texts and their lengths.
func equal(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
