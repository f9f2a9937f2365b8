package server

import (
	"skerry/internal/supply"
	"skerry/internal/wire"
	"skerry/server/internal/join"
)

// depotUploads is how many blobs a server sends from its depot at a time.
const depotUploads = 16

func (c *control) imageRoutes() []join.Route {
	return []join.Route{
		{Pattern: "GET " + supply.Route, Handler: supply.Handler(supply.Depot(c.DataDir.Depot()), depotUploads), For: join.Members},
		{Pattern: "GET " + wire.PeerRoute, Handler: c.tunnels.Bridge(), For: join.Members},
	}
}
