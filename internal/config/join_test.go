package config

import (
	"strings"
	"testing"

	"skerry/internal/health"
)

func expectProblem(t *testing.T, in input, want string) {
	t.Helper()
	_, _, err := in.load(t)
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%+v: got %v, want %q", in, err, want)
	} else if _, fix := health.Explain(err); fix == "" {
		t.Errorf("%v: no fix", err)
	}
}

func TestServerURL(t *testing.T) {
	agent := func(url string) input { return input{role: RoleAgent, args: "--server " + url} }
	for url, want := range map[string]string{
		"https://a:6443":         "a:6443",
		"HTTPS://a:6443/":        "a:6443",
		"https://a":              "a:443",
		"https://[fd00::1]:6443": "[fd00::1]:6443",
	} {
		equal(t, agent(url).clean(t).Join.Server, want)
	}
	for _, url := range []string{"a:6443", "192.0.2.1", "http://a:6443", "https://", "https://a/path", "https://a?b", "https://u@a", "https://fd00::1"} {
		expectProblem(t, agent(url), "not a server's https address")
	}
	for _, url := range []string{"https://a:0", "https://a:65536"} {
		expectProblem(t, agent(url), "not a port")
	}
}

func TestTokenFiles(t *testing.T) {
	full := "K10" + strings.Repeat("ab", 32) + "::server:secret"
	saved := func(text string) input {
		return input{args: "--token-file token --agent-token-file token", files: files{"token": text}}
	}
	utf16 := "\xff\xfe" + strings.Join(strings.Split(full+"\r\n", ""), "\x00") + "\x00"
	for _, text := range []string{full, full + "\n", "\ufeff" + full + "\r\n", "\n  " + full + " \n\n", utf16} {
		s := saved(text).clean(t)
		equal(t, [2]string{s.Join.Token, s.Server.AgentToken}, [2]string{full, full})
	}
	for text, want := range map[string]string{
		"\n":                      "/token: the token is empty",
		full[:60]:                 "cut short",
		full + "\n" + full:        "line break",
		strings.Repeat("a", 2000): "longer than",
	} {
		expectProblem(t, saved(text), want)
	}

	both := saved(full)
	both.env = env{"K3S_TOKEN": full}
	both.clean(t)
	both.env = env{"K3S_TOKEN": "other"}
	expectProblem(t, both, "give different tokens")
	// Only an agent, which may have joined already, does without its file.
	expectProblem(t, input{args: "--token-file gone"}, "gone does not exist")
}
