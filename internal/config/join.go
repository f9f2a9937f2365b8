package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"strconv"
	"strings"

	"skerry/internal/health"
	"skerry/internal/textfile"
	"skerry/internal/token"
)

const maxTokenFileBytes = 4096

// parseServerURL returns a host:port.
func parseServerURL(text string) (string, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.Trim(u.RequestURI(), "/") != "" {
		return "", health.Problemf("write it as https://HOST:6443", "not a server's https address")
	}
	port := cmp.Or(u.Port(), "443")
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", health.Problemf("write it as https://HOST:6443", "not a port from 1 to 65535")
	}
	return net.JoinHostPort(u.Hostname(), port), nil
}

func parseToken(text string) (string, error) {
	parsed, err := token.Parse(text)
	return parsed.Text(), err
}

// completeJoin reads the token files.
func (l *loading) completeJoin() error {
	s := l.settings
	return errors.Join(
		l.readToken("token", &s.Join.Token, s.Join.TokenFile),
		l.readToken("agent-token", &s.Server.AgentToken, s.Server.AgentTokenFile),
	)
}

func (l *loading) readToken(name string, into *string, file string) error {
	if file == "" {
		return nil
	}
	text, err := textfile.Read(file, maxTokenFileBytes)
	if errors.Is(err, fs.ErrNotExist) && (l.role == RoleAgent || l.only != nil || l.settings.Join.Server != "" && name == "token") {
		// People remove it once the node has joined.
		l.warnIfMissing(name+"-file", file)
		return nil
	}
	var filed string
	if err == nil {
		filed, err = parseToken(string(text))
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return health.Problemf("correct the path, or leave the setting out", "%s: %s does not exist", l.where(name+"-file"), file)
	case err != nil:
		return fmt.Errorf("%s %s: %w", l.where(name+"-file"), file, err)
	case *into != "" && *into != filed:
		return health.Problemf("set only one", "%s and %s give different tokens", l.where(name), l.where(name+"-file"))
	}
	*into = filed
	return nil
}
