package agent

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"skerry/internal/localapi"
	"skerry/internal/paths"
	"skerry/internal/wire"
)

// trustedKeysRoute is where the node's local socket serves the keys that its server gives it.
const trustedKeysRoute = "/v1/trusted-keys"

// KeysFromServer returns the signing keys that the node's server gives it, or last gave it.
func KeysFromServer(ctx context.Context, dir paths.Data) (keys []string) {
	if localapi.Get(ctx, paths.NodeSocket, trustedKeysRoute, &keys) != nil {
		m, _ := readMembership(dir) // then it has none
		return m.Cluster.TrustedKeys
	}
	return keys
}

// refreshKeys asks again, because a link may have been up for months.
func (n *node) refreshKeys(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, wire.ClusterRoute, nil) // the route is valid
	if resp, err := n.link.RoundTrip(req); err == nil {
		defer resp.Body.Close()
		var info wire.ClusterInfo
		if resp.StatusCode == http.StatusOK && json.NewDecoder(io.LimitReader(resp.Body, wire.MaxMessageBytes)).Decode(&info) == nil {
			n.mu.Lock()
			n.member.Cluster.TrustedKeys = info.TrustedKeys
			_ = n.member.write(n.DataDir) // the next connect saves them too
			n.mu.Unlock()
		}
	}
	return n.membership().Cluster.TrustedKeys
}
