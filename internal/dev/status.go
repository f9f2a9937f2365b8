package dev

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"time"

	"skerry/internal/health"
	"skerry/internal/nshost"
	"skerry/internal/supervise"
)

// The states of a cluster.
const (
	Absent   = "absent"
	Stopped  = "stopped"
	NotReady = "not ready"
	Ready    = "ready"
)

// Status describes a cluster.
type Status struct {
	Name       string       `json:"name"`
	State      string       `json:"state"`
	Offline    bool         `json:"offline"`
	API        string       `json:"api,omitempty"`
	Kubeconfig string       `json:"kubeconfig,omitempty"`
	Hosts      []HostStatus `json:"hosts,omitempty"`
	Warnings   []string     `json:"warnings,omitempty"`
}

// HostStatus describes one host of a cluster.
type HostStatus struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Log     string `json:"log"`
	health.Report
}

// Status looks at the cluster and changes nothing.
func (c *Cluster) Status(ctx context.Context) (Status, error) {
	status := Status{Name: c.name, State: Absent}
	s, err := readState(c.file(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return status, nil
	} else if err != nil {
		return status, err
	}
	hosts, err := c.hosts()
	if err != nil {
		return status, err
	}
	status.State, status.Offline = Stopped, s.Options.Offline
	healthy := true
	for _, h := range hosts {
		host := HostStatus{Name: h.Name, Address: h.Addresses[0].Addr().String(), Log: c.logFile(h.Name)}
		if serving(h) {
			status.State, host.Report = NotReady, report(ctx, h)
			if !s.Options.Offline && !hasResolver(h) {
				status.Warnings = append(status.Warnings, h.Name+" cannot look up outside names: "+
					"the machine had no DNS server, or only one on its loopback")
			}
		}
		status.Hosts, healthy = append(status.Hosts, host), healthy && host.Healthy
	}
	if status.State == Stopped {
		return status, nil
	}
	status.API, status.Kubeconfig = apiURL(s), c.file(kubeconfigFile)
	if healthy {
		status.State = Ready
	}
	return status, nil
}

// Err is nil for a cluster that is ready.
func (s Status) Err() error {
	switch s.State {
	case Ready:
		return nil
	case NotReady:
		return errors.New("the dev cluster is not ready")
	}
	return health.Problemf("run skerry dev up", "the dev cluster is %s", s.State)
}

func hasResolver(h *nshost.Host) bool {
	text, _ := os.ReadFile(h.Path("/etc/resolv.conf")) // unreadable is as bad as empty
	return strings.Contains(string(text), "nameserver")
}

// report asks `skerry status` in a host.
func report(ctx context.Context, h *nshost.Host) health.Report {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	out, runErr := h.Command(ctx, program, "status", "-o", "json").Output()
	var r health.Report
	err := json.Unmarshal(out, &r)
	if err == nil {
		return r
	}
	cause := errors.Join(runErr, err).Error()
	if exit, ok := errors.AsType[*exec.ExitError](runErr); ok && len(exit.Stderr) > 0 {
		cause = strings.TrimSpace(strings.TrimPrefix(string(exit.Stderr), supervise.ErrorPrefix))
	}
	return health.NewReport([]health.Status{{Name: "skerry", State: health.Failed, Cause: cause}})
}

const (
	readyTimeout = 3 * time.Minute
	pollInterval = 400 * time.Millisecond
)

func (c *Cluster) awaitReady(ctx context.Context, log logReader) error {
	server, err := c.host(serverName)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(readyTimeout); ; {
		asked := time.Now()
		r := report(ctx, server)
		switch {
		case r.Healthy:
			return nil
		case !serving(server) || strings.Contains(log.text(), serverStopped):
			return errors.Join(log.explain("the server stopped"), c.giveUp())
		case time.Now().After(deadline):
			return log.explain(fmt.Sprintf("the cluster is still running, but is not ready after %s: %v", readyTimeout, r.Err()))
		}
		c.progress(fmt.Sprint("Waiting for the cluster: ", r.Err()))
		// On a slow machine, asking takes time that the server needs.
		if !supervise.Sleep(ctx, max(pollInterval, 2*time.Since(asked))) {
			return health.Problemf("skerry dev down removes it", "interrupted; the cluster goes on starting")
		}
	}
}

// giveUp stops a cluster that cannot start, and keeps its data and log.
func (c *Cluster) giveUp() error {
	unlock, err := c.lock()
	if err != nil {
		return err
	}
	defer unlock()
	s, err := readState(c.file(stateFile))
	if err != nil {
		return err
	}
	return c.stop(s)
}
