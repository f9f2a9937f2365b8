package servers

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"skerry/internal/config"
	"skerry/server/internal/keyring"
)

// otherThanDefault has a value for each shared setting.
var otherThanDefault = map[string]string{
	"embedded-registry": "true",
	"agent-token":       "only-for-agents", "cluster-cidr": "10.50.0.0/16", "service-cidr": "10.43.0.0/17", "cluster-dns": "10.43.0.53",
	"cluster-domain": "other.local", "flannel-backend": "host-gw", "flannel-ipv6-masq": "true", "flannel-external-ip": "true",
	"disable": "coredns", "disable-kube-proxy": "true", "egress-selector-mode": "disabled", "service-node-port-range": "20000-21000",
	"offline-grace": "90m", "secrets-encryption": "false", "secrets-encryption-provider": "secretbox",
	"disable-network-policy": "true", "disable-helm-controller": "true", "ingress-trusted-proxies": "192.0.2.0/24",
}

func shared(t *testing.T, args ...string) Settings {
	t.Helper()
	empty := filepath.Join(t.TempDir(), "config.yaml")
	flags := pflag.NewFlagSet("server", pflag.ContinueOnError)
	loader := config.Register(flags, config.RoleServer)
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := flags.Parse(append([]string{"--config", empty}, args...)); err != nil {
		t.Fatal(err)
	}
	s, _, err := loader.Load(func(string) string { return "" })
	if err != nil {
		t.Fatal(args, err)
	}
	return SharedSettings(s, &keyring.Ring{GossipKey: []byte("of one cluster")})
}

func TestEachSharedSettingIsNamedAndDocumented(t *testing.T) {
	defaults := shared(t)
	manual, err := os.ReadFile("../../../docs/servers.md")
	if err != nil {
		t.Fatal(err)
	}
	for name := range defaults {
		flags := defaults.Differences(shared(t, "--"+name+"="+otherThanDefault[name]))
		want := "--" + name + "=" + otherThanDefault[name]
		if name == agentToken {
			want = "the same --agent-token"
		}
		if !slices.Equal(flags, []string{want}) {
			t.Errorf("got %q, want %q", flags, want)
		}
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("the manual does not list %s", name)
		}
	}
}

func TestTheNamedFlagsMakeSettingsMatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		var args []string
		for _, name := range slices.Sorted(maps.Keys(otherThanDefault)) {
			if name != agentToken && random.IntN(3) == 0 {
				args = append(args, "--"+name+"="+otherThanDefault[name])
			}
		}
		theirs := shared(t, args...)
		advice := shared(t).Differences(theirs)
		if left := shared(t, advice...).Differences(theirs); len(advice) != len(args) || len(left) > 0 {
			t.Fatalf("against %q, the advice %q leaves %q", args, advice, left)
		}
	}
}

func TestSettingsThatMeanTheSameMatch(t *testing.T) {
	for _, pair := range [][2]string{
		{"--node-name=a --tls-san=a", "--node-name=b --disable-agent"},
		{"--disable=coredns,traefik", "--disable=traefik --disable=coredns"},
		{"--disable=coredns,coredns", "--disable=coredns"},
		{"--agent-token=secret", "--agent-token=K10" + strings.Repeat("ab", 32) + "::node:secret"},
	} {
		if flags := shared(t, strings.Fields(pair[0])...).Differences(shared(t, strings.Fields(pair[1])...)); len(flags) > 0 {
			t.Errorf("%q differ in %q", pair, flags)
		}
	}
}

func TestSettingsOfAnotherReleaseAreIgnored(t *testing.T) {
	if flags := (Settings{"ours": "a", "both": "b"}).Differences(Settings{"theirs": "c", "both": "b"}); len(flags) > 0 {
		t.Errorf("got %q", flags)
	}
}

func TestTheAgentTokenIsNotRecorded(t *testing.T) {
	if text, err := json.Marshal(shared(t, "--agent-token=only-for-agents")); err != nil || strings.Contains(string(text), "only-for-agents") {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestServersMayBeOneMinorVersionApart(t *testing.T) {
	for theirs, fits := range map[string]bool{"v1.36.0": true, "v1.37.9+skerry": true, "v1.38.1": true, "v1.35.9": false, "v1.39.0": false, "v2.37.0": false, "": false} {
		if err := checkVersion("v1.37.2", Server{Kubernetes: theirs}); (err == nil) != fits {
			t.Errorf("beside %q: %v", theirs, err)
		}
	}
}
