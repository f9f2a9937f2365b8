// Package token reads and writes the tokens with which nodes join.
package token

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
	"sync"
	"unicode"

	"k8s.io/client-go/util/cert"

	"skerry/internal/health"
)

// The users of a full token.
const (
	ServerUser = "server"
	AgentUser  = "node"
)

const (
	// prefix starts a full token. Its digits are the format's version.
	prefix    = "K10"
	maxLength = 1024
)

var (
	fullForm      = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^K(\d\d)([0-9a-fA-F]*)::(.*)$`) })
	bootstrapForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`) })
)

// Token is one of K10<hash>::<user>:<password>, K10<hash>::<bootstrap token>,
// or a password or bootstrap token alone.
type Token struct {
	// CAHash pins the server's CA. A short token has none.
	CAHash string
	User   string
	Secret string
}

// Parse reads a token. Its errors never quote the text.
func Parse(text string) (Token, error) {
	const copyAgain = "copy it again, whole, from server/token on the server"
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return Token{}, health.Problemf(copyAgain, "the token is empty")
	case len(text) > maxLength:
		return Token{}, health.Problemf(copyAgain, "the token is longer than %d bytes", maxLength)
	case strings.ContainsFunc(text, unicode.IsControl):
		return Token{}, health.Problemf("put it on one line", "the token has a line break or a control character in it")
	}
	parts := fullForm().FindStringSubmatch(text)
	if parts == nil {
		// Taken for a password, the start of a full token would pin nothing.
		if rest, ok := strings.CutPrefix(text, prefix); ok && len(rest) >= 40 && strings.Trim(rest, "0123456789abcdef:") == "" {
			return Token{}, health.Problemf(copyAgain, "the token is cut short")
		}
		return Token{Secret: text}, nil
	}
	if "K"+parts[1] != prefix {
		return Token{}, health.Problemf("upgrade Skerry on this machine", "the token's format, K%s, is not one that this release knows", parts[1])
	}
	t := Token{CAHash: strings.ToLower(parts[2]), Secret: parts[3]}
	if !t.IsBootstrap() {
		t.User, t.Secret, _ = strings.Cut(t.Secret, ":")
	}
	if len(t.CAHash) != 2*sha256.Size || t.Secret == "" || t.User == "" && !t.IsBootstrap() {
		return Token{}, health.Problemf(copyAgain, "the token is cut short or damaged")
	}
	return t, nil
}

// IsBootstrap reports whether the secret has the form of an expiring token.
func (t Token) IsBootstrap() bool { return t.User == "" && bootstrapForm().MatchString(t.Secret) }

// Text returns the token as users write it. It is not String, so that a token
// is never printed by accident.
func (t Token) Text() string {
	switch {
	case t.CAHash == "":
		return t.Secret
	case t.User == "":
		return prefix + t.CAHash + "::" + t.Secret
	}
	return prefix + t.CAHash + "::" + t.User + ":" + t.Secret
}

// NewPassword returns 130 random bits.
func NewPassword() string { return strings.ToLower(rand.Text()) }

// IsRandomPassword reports whether text has the form that NewPassword gives.
func IsRandomPassword(text string) bool {
	return len(text) == 26 && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// NewBootstrap returns a random bootstrap token.
func NewBootstrap() string {
	text := NewPassword()
	return text[:6] + "." + text[6:22]
}

// PinCA returns the hash by which tokens pin a CA file, and the one certificate
// in it that the hash vouches for: of a chain, the root.
func PinCA(file []byte) (hash string, root *x509.Certificate, err error) {
	chain, err := cert.ParseCertsPEM(file)
	if err != nil {
		return "", nil, errors.New("it holds no CA certificate")
	}
	root = chain[len(chain)-1]
	if len(chain) > 1 {
		file = root.Raw
	}
	sum := sha256.Sum256(file)
	return hex.EncodeToString(sum[:]), root, nil
}
