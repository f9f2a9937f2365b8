package server

import (
	"net/http"
	"time"

	"skerry/internal/depot"
	"skerry/server/internal/depots"
)

func (o Options) depot() depot.Depot { return depot.Depot(o.DataDir.Depot()) }

func (c *control) depotCopier() *depots.Copier {
	return &depots.Copier{
		Depot: c.depot(), ChartDir: c.DataDir.Join("server", "static"),
		Client: &http.Client{Transport: &http.Transport{TLSClientConfig: c.tunnels.Peers.TLS.Clone(), IdleConnTimeout: time.Minute}},
		Others: func() (all [][]string) {
			for _, s := range c.servers.Others() {
				all = append(all, s.Addresses)
			}
			return all
		},
	}
}
