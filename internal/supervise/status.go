package supervise

import (
	"context"
	"net/http"
	"net/http/pprof"

	"skerry/internal/health"
	"skerry/internal/localapi"
)

// The routes of a process's local socket. Each answers with a health.Report.
const (
	StatusRoute = "/v1/status"
	KnownRoute  = "/v1/status/known"
)

// ServeStatus answers on socket, with Go's profiles too, until the returned function is called.
func (g *Group) ServeStatus(socket string) (stop func(), err error) {
	mux := http.NewServeMux()
	mux.Handle("GET "+StatusRoute, localapi.Report(g.Check))
	mux.Handle("GET "+KnownRoute, localapi.Report(func(context.Context) health.Report { return g.Known() }))
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	for _, m := range g.members {
		if m.Routes != nil {
			m.Routes(mux)
		}
	}
	return localapi.Serve(socket, mux)
}
