package agent

import (
	"context"
	"io"
	"net/http"

	"skerry/airgap/upgrade"
	"skerry/internal/download"
	"skerry/internal/localapi"
	"skerry/internal/paths"
	"skerry/internal/release"
	"skerry/internal/wire"
)

// ServerVersion returns the Kubernetes version of the server that the node in dir last reached, if it has.
func ServerVersion(dir paths.Data) string {
	m, _ := readMembership(dir) // then it has none
	return m.Cluster.Kubernetes
}

func (n *node) leadToServer(f *upgrade.Follower) {
	f.Ask = func(ctx context.Context, report upgrade.Report) (order upgrade.Order, err error) {
		// On the session's own connection, waiting costs no traffic.
		session, err := n.link.Await(ctx)
		if err == nil {
			err = localapi.Exchange(ctx, session, http.MethodPost, wire.UpgradeRoute, report, &order)
		}
		return order, err
	}
	f.Fetch = func(b release.Binary) func(context.Context, string) (release.Binary, error) {
		return upgrade.Copy(b, func(ctx context.Context) (io.ReadCloser, error) {
			return download.Open(ctx, &http.Client{Transport: n.link}, "https://server"+wire.BlobRoute+b.Digest.String(), true)
		})
	}
}
