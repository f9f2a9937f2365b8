package servers

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/server/internal/keyring"
	"skerry/server/internal/tokens"
)

// Settings are those that must be the same on all servers, by name.
type Settings map[string]string

const agentToken = "agent-token"

// SharedSettings picks them out. The agent token is there as a keyed hash.
func SharedSettings(s *config.Settings, r *keyring.Ring) Settings {
	list := func(items any) string { return strings.ReplaceAll(strings.Trim(fmt.Sprint(items), "[]"), " ", ",") }
	shared := Settings{
		"cluster-cidr":                list(s.Cluster.PodCIDRs),
		"service-cidr":                list(s.Cluster.ServiceCIDRs),
		"cluster-dns":                 s.Cluster.DNS.String(),
		"cluster-domain":              s.Cluster.Domain,
		"flannel-backend":             s.Cluster.FlannelBackend,
		"flannel-ipv6-masq":           strconv.FormatBool(s.Cluster.FlannelIPv6Masq),
		"flannel-external-ip":         strconv.FormatBool(s.Cluster.FlannelExternalIP),
		"embedded-registry":           strconv.FormatBool(s.Cluster.EmbeddedRegistry),
		"disable-kube-proxy":          strconv.FormatBool(s.Cluster.DisableKubeProxy),
		"disable":                     list(slices.Compact(slices.Sorted(slices.Values(s.Cluster.Disabled)))),
		"disable-network-policy":      strconv.FormatBool(s.Cluster.DisableNetworkPolicy),
		"disable-helm-controller":     strconv.FormatBool(s.Server.DisableHelm),
		"ingress-trusted-proxies":     list(s.Server.TrustedProxies),
		"egress-selector-mode":        s.Server.EgressMode,
		"service-node-port-range":     s.Server.NodePortRange,
		"offline-grace":               string(s.Node.OfflineGrace),
		"secrets-encryption":          strconv.FormatBool(s.Server.EncryptSecrets),
		"secrets-encryption-provider": s.Server.EncryptionProvider,
		agentToken:                    "",
	}
	if s.Server.AgentToken != "" {
		mac := hmac.New(sha256.New, r.GossipKey)
		mac.Write([]byte(tokens.Password(s.Server.AgentToken)))
		shared[agentToken] = fmt.Sprintf("%x", mac.Sum(nil))
	}
	return shared
}

// Differences lists how theirs differ, as the flags that would match them.
func (own Settings) Differences(theirs Settings) (flags []string) {
	for _, name := range slices.Sorted(maps.Keys(theirs)) {
		if value, known := own[name]; !known || value == theirs[name] {
			continue
		}
		if name == agentToken {
			flags = append(flags, "the same --"+name)
		} else {
			flags = append(flags, fmt.Sprintf("--%s=%s", name, cmp.Or(theirs[name], `""`)))
		}
	}
	return flags
}

func (own Settings) mustMatch(other Server) error {
	if flags := own.Differences(other.Settings); len(flags) > 0 {
		return health.Problemf("give all servers the same", "this server lacks what server %s has: %s", other.Name, strings.Join(flags, ", "))
	}
	return nil
}
