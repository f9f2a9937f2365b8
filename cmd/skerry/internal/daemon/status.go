package daemon

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"skerry/agent"
	"skerry/internal/admin"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/server"
)

// Report is the answer to `skerry status`.
type Report struct {
	health.Report
	// Connection is nil where no node runs.
	*agent.Connection
	// Datastore is nil where no server runs.
	Datastore *server.Datastore `json:"datastore,omitempty"`
}

// Status asks this machine's Skerry processes how they are. It needs no API server.
func Status(ctx context.Context) Report {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	var control, node health.Report
	var report Report
	// If the control process does not answer, the node's report says why. So that must not wait for it.
	var asked sync.WaitGroup
	asked.Go(func() { _ = localapi.Get(ctx, paths.ControlSocket, supervise.StatusRoute, &control) })
	asked.Go(func() { _ = localapi.Get(ctx, paths.ControlSocket, admin.DatastoreRoute, &report.Datastore) })
	asked.Go(func() { _ = localapi.Get(ctx, paths.NodeSocket, agent.ConnectionRoute, &report.Connection) })
	if err := localapi.Get(ctx, paths.NodeSocket, supervise.StatusRoute, &node); err != nil {
		down := health.Status{Name: "skerry", State: health.Failed, Cause: "it is not running", Fix: "start it, and if it stops again, read its log or run `skerry doctor`"}
		switch {
		case errors.Is(err, fs.ErrPermission):
			down.Cause, down.Fix = "only root may ask", "run it with sudo"
		case errors.Is(err, context.DeadlineExceeded):
			down.Cause, down.Fix = "it does not answer", "check the machine's memory and disk, then restart it"
		}
		node.Components = []health.Status{down}
	}
	asked.Wait()
	report.Report = health.NewReport(slices.Concat(control.Components, node.Components))
	return report
}
