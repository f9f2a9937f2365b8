package registries

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"skerry/internal/health"
)

func mustParse(t *testing.T, text string, disableDefault bool) *Config {
	t.Helper()
	c, warnings, err := parse("r.yaml", []byte(text), disableDefault)
	if err != nil || len(warnings) > 0 {
		t.Fatalf("error %v, warnings %q in\n%s", err, warnings, text)
	}
	return c
}

// places lists where a repository is looked for.
func places(c *Config, registry, name string) []string {
	var urls []string
	for _, e := range c.endpoints(registry) {
		urls = append(urls, e.String()+"/"+c.repository(registry, name, e))
	}
	return urls
}

func TestPlaces(t *testing.T) {
	const text = `
mirrors:
  docker.io:
    endpoint: [one.test, "http://two.test:5000/", https://three.test/v2/proxy]
    rewrite:
      "^library/(.*)": "hub/$1"
      "(.+)": "other/${1}_x"
  empty.test:
  own.test:
    endpoint: [https://own.test, https://own.test:443]
    rewrite: {"^app$": renamed}
  "*":
    endpoint: all.test
`
	for _, tc := range []struct {
		registry, name string
		disableDefault bool
		want           string
	}{
		{"docker.io", "library/app", false, "https://one.test/v2/hub/app http://two.test:5000/v2/hub/app https://three.test/v2/proxy/hub/app https://registry-1.docker.io/v2/library/app"},
		{"docker.io", "me/app", true, "https://one.test/v2/other/me/app_x http://two.test:5000/v2/other/me/app_x https://three.test/v2/proxy/other/me/app_x"},
		{"empty.test", "app", true, "https://empty.test/v2/app"},
		{"own.test", "app", false, "https://own.test/v2/app https://own.test:443/v2/renamed"},
		{"else.test:5000", "app", false, "https://all.test/v2/app https://else.test:5000/v2/app"},
	} {
		if got := strings.Join(places(mustParse(t, text, tc.disableDefault), tc.registry, tc.name), " "); got != tc.want {
			t.Errorf("%+v:\n got %s", tc, got)
		}
	}
}

func TestMirrorsKeepTheirOrderAndTheRegistryIsLastAndUnrewritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		text := "mirrors:\n  r.test:\n    rewrite: {'^(.*)$': 'm/$1'}\n    endpoint:\n"
		var want []string
		for _, n := range random.Perm(1 + random.IntN(6)) {
			text += fmt.Sprintf("    - m%d.test\n", n)
			want = append(want, fmt.Sprintf("https://m%d.test/v2/m/app", n))
		}
		disableDefault := random.IntN(2) == 0
		if !disableDefault {
			want = append(want, "https://r.test/v2/app")
		}
		if got := places(mustParse(t, text, disableDefault), "r.test", "app"); !slices.Equal(got, want) {
			t.Fatalf("got %q from\n%s", got, text)
		}
	}
}

func TestLogins(t *testing.T) {
	c := mustParse(t, `
configs:
  https://Plain.test/: &plain
    auth: {username: me, password: 0123}
  merged.test: {<<: *plain}
  encoded.test:443: {auth: {auth: bWU6YTpiCg==}}
  https://index.docker.io/v1/: {auth: {identity_token: token}}
  none.test:
---
configs:
  "*": {auth: {username: any, password: "no"}}
`, false)
	for host, want := range map[string]Login{
		"plain.test": {"me", "0123"}, "merged.test": {"me", "0123"}, "encoded.test": {"me", "a:b"},
		hubHost: {"", "token"}, "none.test": {}, "plain.test:5000": {"any", "no"},
	} {
		if got, _ := lookup(c.hosts, host); got.login != want {
			t.Errorf("%s: got %+v, want %+v", host, got.login, want)
		}
	}
}

var mistakes = map[string]string{
	"mirrors:\n- a.test":                                               "r.yaml:2: mirrors must be a mapping",
	"mirrors:\n  a.test/team:":                                         "r.yaml:2: a key in mirrors is not a host",
	"mirrors:\n  a.test:\n  A.test:":                                   `r.yaml:3: "a.test" appears twice`,
	"mirrors:\n  a.test:\n  endpoint:":                                 `r.yaml:3: "endpoint" stands where`,
	"mirrors:\n  a.test:\n    endpoint: [ftp://m.test]":                "r.yaml:3: the endpoint is not",
	"mirrors:\n  a.test:\n    endpoint: ['m.test:99999']":              "r.yaml:3: the endpoint is not",
	"mirrors:\n  a.test:\n    endpoint: ['https://me:hunter2@m.test']": "r.yaml:3: an endpoint cannot hold a login",
	"mirrors:\n  a.test:\n    rewrite: {'(': x}":                       "r.yaml:3: error parsing regexp",
	"mirrors:\n  a.test:\n    rewrite: {'(.*)': $1_x}":                 "has no group $1_x",
	"configs:\n  a.test:\n    auth: {auth: hunter2}":                   "r.yaml:3: auth is not base64",
	"configs:\n  a.test:\n    auth: {password: hunter2}":               "r.yaml:3: there is a password but no username",
	"configs:\n  a.test:\n    auth:\n      password: !hunter2":         "r.yaml:4: password must be text",
	"configs:\n  a.test:\n    tls: {ca_file: absent.pem}":              "r.yaml:3: ca_file: open absent.pem",
	"configs:\n  a.test:\n    tls: {ca_file: /dev/null}":               "r.yaml:3: ca_file holds no certificate",
	"configs:\n  a.test:\n    tls: {cert_file: /dev/null}":             "r.yaml:3: the client certificate is unusable",
	"configs:\n  a.test:\n    tls: {insecure_skip_verify: maybe}":      "r.yaml:3: insecure_skip_verify is neither",
}

func TestMistakes(t *testing.T) {
	for text, want := range mistakes {
		_, _, err := parse("r.yaml", []byte(text), false)
		if err == nil {
			t.Errorf("accepted %q", text)
		} else if cause, fix := health.Explain(err); !strings.Contains(cause, want) || fix == "" || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %q, want %q with a fix and no secret", text, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"mirrors:\n  a.test:\n    endpoints: [m.test]":                                                                  `r.yaml:3: unknown key "endpoints" in an entry of mirrors is ignored. Fix: did you mean "endpoint"?`,
		"mirrors:\n  a.test:\n    rewrite: {a: b}":                                                                      `r.yaml:2: the rewrite for "a.test" has no effect`,
		"configs:\n  a.test:\n    auth: {password:hunter2}":                                                             `unknown key "password:..."`,
		"mirrors: {docker.io: {endpoint: ['m.test:5000']}}\nconfigs:\n  docker.io: {tls: {insecure_skip_verify: true}}": `put them under configs."m.test:5000"`,
	} {
		_, warnings, err := parse("r.yaml", []byte(text), false)
		if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Errorf("%q: got %q, %v; want %q", text, warnings, err, want)
		}
	}
}

func TestLoad(t *testing.T) {
	path := filepath.Join(t.TempDir(), "registries.yaml")
	check := func(want ...string) {
		t.Helper()
		c, _, err := Load(path, true)
		if err != nil {
			t.Fatal(err)
		}
		if got := places(c, "a.test", "app"); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	check("https://a.test/v2/app")
	if err := os.WriteFile(path, []byte("\ufeff---\r\nmirrors:\r\n  a.test: \r\n    endpoint:\r\n    - m.test \r\n---\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	check("https://m.test/v2/app")
}

func FuzzParse(f *testing.F) {
	for text := range mistakes {
		f.Add(text)
	}
	f.Add("mirrors: {'*': &m {endpoint: [m.test], rewrite: {'(.*)': x/$1}}, a.test: {<<: [*m]}}")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "_file") {
			t.Skip("the input would choose a file to read")
		}
		c, _, err := parse("r.yaml", []byte(text), true)
		if err != nil {
			if _, fix := health.Explain(err); !strings.HasPrefix(err.Error(), "r.yaml:") || fix == "" {
				t.Fatalf("no place or no fix in %q", err)
			}
		} else if len(places(c, "a.test", "app")) == 0 {
			t.Fatal("nowhere to pull from")
		}
	})
}
