package config

import (
	"strings"
	"testing"

	"skerry/internal/health"
	"skerry/internal/token"
)

func FuzzVariablesAndTokenFile(f *testing.F) {
	f.Add("a=b,c.d/e=f", "max-pods=3 --v", "https://[::1]:6443", "\ufeffsecret\r\n")
	f.Add("", "", "a.test", "K10"+strings.Repeat("0", 64)+"::node:secret\n")
	f.Fuzz(func(t *testing.T, labels, arguments, server, tokenFile string) {
		s, _, err := input{role: RoleAgent, args: "--token-file token", files: files{"token": tokenFile},
			env: env{"SKERRY_NODE_LABEL": labels, "SKERRY_KUBELET_ARG": arguments, "K3S_URL": server}}.load(t)
		if err != nil {
			if _, fix := health.Explain(err); fix == "" {
				t.Errorf("no fix: %v", err)
			}
		} else if _, err := token.Parse(s.Join.Token); err != nil {
			t.Errorf("accepted a token that is none: %v", err)
		}
	})
}
