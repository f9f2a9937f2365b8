package agent

import (
	"errors"
	"net/http"

	"skerry/agent/internal/link"
	"skerry/airgap/images"
	"skerry/internal/supply"
)

var errNoServer = errors.New("no server is in reach")

// depots puts the server's first, since it speaks for the cluster. A server's own node reads it from disk.
func (n *node) depots() []images.Depot {
	local := images.Depot{Name: "local", Supplier: supply.Depot(n.DataDir.Depot())}
	if n.Issue != nil {
		return []images.Depot{local}
	}
	return []images.Depot{{Name: "server", Remote: true, Supplier: supply.Remote{Offers: ifConnected{n.link}, Blobs: n.link}}, local}
}

// ifConnected sends a small request beside the API's, and does not wait for a link that is down.
type ifConnected struct{ link *link.Link }

func (c ifConnected) RoundTrip(req *http.Request) (*http.Response, error) {
	if !c.link.Status().Connected {
		return nil, errNoServer
	}
	session, err := c.link.Await(req.Context())
	if err != nil {
		return nil, err
	}
	return session.RoundTrip(req)
}
