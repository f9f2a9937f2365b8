// Package tokens keeps the tokens that a server accepts.
package tokens

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/textfile"
	"skerry/internal/token"
)

const (
	serverFile  = "token"
	agentFile   = "agent-token"
	retiredFile = "retired-tokens"
)

// Files holds the server token and the agent token.
type Files struct {
	Dir    string
	CAHash string

	rotating sync.Mutex
}

func (f *Files) path(name string) string { return filepath.Join(f.Dir, name) }

// Prepare stores the tokens from the settings, either of which may be empty.
func (f *Files) Prepare(server, agent string) error {
	stored, err := f.read(serverFile)
	switch given, _ := token.Parse(server); {
	case err != nil:
		if !errors.Is(err, fs.ErrNotExist) {
			log.Warnf("%s is damaged, and is replaced. Nodes that have joined are not affected", f.path(serverFile))
		}
		if stored = given.Secret; stored == "" || f.retired(stored) {
			stored = token.NewPassword()
		}
	case server == "" || given.Secret == stored:
	case f.retired(given.Secret):
		// Refusing would keep a server down after its next power cut.
		log.Warnf("The token in the settings was rotated away, and is ignored. Fix: remove it, or copy the new one from %s", f.path(serverFile))
	default:
		return health.Problemf("leave it out, or change the cluster's with `skerry token rotate`", "--token is not this cluster's token")
	}
	if err := errors.Join(f.write(serverFile, token.ServerUser, stored), f.link("node-token")); err != nil {
		return err
	}
	if agent == "" {
		return f.link(agentFile)
	}
	given, err := token.Parse(agent)
	if err != nil {
		return err
	}
	return f.write(agentFile, token.AgentUser, given.Secret)
}

// Accepts reports whether password is the server token's or the agent token's.
func (f *Files) Accepts(password string) bool {
	for _, name := range []string{serverFile, agentFile} {
		if stored, err := f.read(name); err == nil && equal(stored, password) {
			return true
		}
	}
	return false
}

// Rotate replaces the server token, with a random one if next is empty, and
// returns it in full.
func (f *Files) Rotate(next string) (string, error) {
	f.rotating.Lock()
	defer f.rotating.Unlock()
	fresh, err := token.Parse(cmp.Or(next, token.NewPassword()))
	if err != nil {
		return "", err
	}
	if old, err := f.read(serverFile); err == nil {
		retired, _ := os.ReadFile(f.path(retiredFile))
		if err := atomicfile.Write(f.path(retiredFile), append(retired, f.retiredLine(old)...), 0o600); err != nil {
			return "", err
		}
	}
	return f.full(token.ServerUser, fresh.Secret), f.write(serverFile, token.ServerUser, fresh.Secret)
}

func (f *Files) retired(password string) bool {
	lines, _ := os.ReadFile(f.path(retiredFile))
	return strings.Contains(string(lines), f.retiredLine(password))
}

func (f *Files) retiredLine(password string) string {
	return fmt.Sprintf("sha256:%x\n", sha256.Sum256([]byte(f.CAHash+password)))
}

func (f *Files) full(user, secret string) string {
	return token.Token{CAHash: f.CAHash, User: user, Secret: secret}.Text()
}

func (f *Files) read(name string) (password string, err error) {
	text, err := textfile.Read(f.path(name), 4096)
	if err != nil {
		return "", err
	}
	stored, err := token.Parse(string(text))
	return stored.Secret, err
}

func (f *Files) write(name, user, password string) error {
	return atomicfile.Write(f.path(name), []byte(f.full(user, password)+"\n"), 0o600)
}

func (f *Files) link(name string) error {
	if target, _ := os.Readlink(f.path(name)); target == serverFile {
		return nil
	}
	_ = os.Remove(f.path(name)) // Symlink reports the reason
	return os.Symlink(serverFile, f.path(name))
}

// equal takes the same time whatever the texts and their lengths.
func equal(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
