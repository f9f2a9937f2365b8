package dev

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"skerry/internal/health"
	"skerry/internal/nshost"
	"skerry/internal/supervise"
)

// The states of a cluster, and but for the first two, of a node.
const (
	Absent     = "absent"
	Unreadable = "unreadable"
	Stopped    = "stopped"
	NotReady   = "not ready"
	Ready      = "ready"
)

// Status describes a cluster.
type Status struct {
	Name       string       `json:"name"`
	State      string       `json:"state"`
	Offline    bool         `json:"offline"`
	API        string       `json:"api,omitempty"`
	Kubeconfig string       `json:"kubeconfig,omitempty"`
	Nodes      []NodeStatus `json:"nodes,omitempty"`
	Ports      []Port       `json:"ports,omitempty"`
	Warnings   []string     `json:"warnings,omitempty"`

	cluster *Cluster
}

// NodeStatus describes one node of a cluster.
type NodeStatus struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	Cut     bool   `json:"cut"`
	Address string `json:"address"`
	Log     string `json:"log"`
	health.Report
}

// List returns the status of every cluster in the folder that holds c.
func (c *Cluster) List(ctx context.Context) []Status {
	list := []Status{}
	for _, cluster := range c.all() {
		status, err := cluster.Status(ctx)
		if err != nil {
			status.State, status.Warnings = Unreadable, []string{err.Error()}
		}
		list = append(list, status)
	}
	return list
}

// Status looks at the cluster and changes nothing. Agents that the user has cut
// off do not count against it.
func (c *Cluster) Status(ctx context.Context) (Status, error) {
	status := Status{Name: c.name, State: Absent, cluster: c}
	s, err := readState(c.file(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return status, nil
	} else if err != nil {
		return status, err
	}
	nodes, err := c.nodes()
	if err != nil {
		return status, err
	}
	status.State, status.Offline, status.Ports = Stopped, s.Options.Offline, s.Options.Ports
	ready := len(nodes) > s.Options.Agents
	for _, h := range nodes {
		node := c.nodeStatus(ctx, h)
		if node.State != Stopped {
			status.State = NotReady
		}
		ready = ready && (node.State == Ready || node.State == NotReady && c.cutOff(h))
		status.Nodes = append(status.Nodes, node)
	}
	if status.State == Stopped {
		return status, nil
	}
	status.API, status.Kubeconfig, status.Warnings = apiURL(s), c.file(kubeconfigFile), c.warnings(s, nodes)
	if ready {
		status.State = Ready
	}
	return status, nil
}

func (c *Cluster) nodeStatus(ctx context.Context, h *nshost.Host) NodeStatus {
	node := NodeStatus{Name: h.Name, State: Stopped, Cut: h.IsCut(), Address: h.Addresses[0].Addr().String(), Log: c.logFile(h.Name)}
	if serving(h) {
		node.State, node.Report = NotReady, report(ctx, h)
	}
	if node.Healthy {
		node.State = Ready
	}
	return node
}

func (c *Cluster) warnings(s state, nodes []*nshost.Host) (warnings []string) {
	for _, h := range nodes {
		if !s.Options.Offline && h.Running() && !hasResolver(h) {
			warnings = append(warnings, h.Name+" cannot look up outside names: the machine had no DNS server, or only one on its loopback")
		}
	}
	if h, err := c.host(portsName); len(s.Options.Ports) > 0 && (err != nil || !serving(h)) {
		warnings = append(warnings, "the published ports are closed; "+c.command("up")+" opens them")
	}
	for _, m := range s.Merges {
		if m.Stale != "" {
			warnings = append(warnings, m.Stale)
		}
	}
	return warnings
}

// Err is nil for a cluster that is ready.
func (s Status) Err() error {
	switch s.State {
	case Ready:
		return nil
	case Absent:
		return s.cluster.errAbsent()
	case Stopped:
		return s.cluster.errStopped()
	}
	return fmt.Errorf("the dev cluster %s is %s", s.Name, s.State)
}

func hasResolver(h *nshost.Host) bool {
	text, _ := os.ReadFile(h.Path("/etc/resolv.conf")) // unreadable is as bad as empty
	return strings.Contains(string(text), "nameserver")
}

// wholeNode is the component that stands for a node that does not answer.
const wholeNode = "skerry"

func answers(r health.Report) bool {
	return !slices.ContainsFunc(r.Components, func(s health.Status) bool { return s.Name == wholeNode })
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
	return health.NewReport([]health.Status{{Name: wholeNode, State: health.Failed, Cause: cause}})
}
