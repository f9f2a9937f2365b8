package registries

import (
	"encoding/base64"
	"errors"
	"strings"
)

// Login is what a registry is shown. With no Username, Secret is an identity token.
type Login struct {
	Username, Secret string
}

// NewLogin picks a Login from the fields that registries.yaml and pull secrets
// share. encoded is base64 of "user:password".
func NewLogin(username, password, encoded, identityToken string) (Login, error) {
	switch {
	case username != "" && password != "":
		return Login{username, password}, nil
	case identityToken != "":
		return Login{Secret: identityToken}, nil
	case encoded != "":
		// The base64 command wraps long lines, and echo adds a newline.
		text, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(encoded), ""), "="))
		username, password, found := strings.Cut(strings.TrimRight(string(text), "\r\n"), ":")
		if err != nil || !found {
			return Login{}, errors.New("auth is not base64 of user:password")
		}
		return Login{username, password}, nil
	case username == "" && password != "":
		return Login{}, errors.New("there is a password but no username")
	}
	return Login{Username: username}, nil
}

// Logins lists those in the file that have a secret.
func (c *Config) Logins() (logins []Login) {
	for _, host := range c.hosts {
		if host.login.Secret != "" {
			logins = append(logins, host.login)
		}
	}
	return logins
}
