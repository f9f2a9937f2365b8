package egress

import (
	"io"
	"net/http"
	"strconv"

	"skerry/internal/tunnel"
	"skerry/internal/wire"
)

// maxBridges bounds the memory that nodes can tie up: each has a tunnel stream's window.
const maxBridges = 64

// Bridge serves wire.PeerRoute to callers that have proved to be members.
func (t *Tunnels) Bridge() http.Handler {
	open := make(chan struct{}, maxBridges)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case open <- struct{}{}:
			defer func() { <-open }()
		default:
			http.Error(w, "too many nodes are being connected", http.StatusTooManyRequests)
			return
		}
		peer, err := t.dial(r.Context(), r.URL.Query().Get("node"), ":"+strconv.Itoa(wire.PeerPort))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer peer.Close()
		if caller, err := tunnel.Upgrade(w); err == nil {
			defer caller.Close()
			// A caller says nothing while it downloads, which a tunnel's Conn takes for death.
			tunnel.Splice(peer, struct {
				io.Reader
				io.Writer
			}{caller.Reader, caller})
		}
	})
}
