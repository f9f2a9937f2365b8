package dev

import (
	"slices"
	"strings"

	"skerry/internal/health"
)

const maxAgents = 50

// Options says how a cluster should run.
type Options struct {
	// Offline leaves the machine's network alone, and the cluster with no way out.
	Offline bool `json:"offline"`
	// Agents is the number of nodes besides the server.
	Agents int `json:"agents,omitempty"`
	// ServerFlags are given to `skerry server`.
	ServerFlags []string `json:"serverFlags,omitempty"`
	// AgentFlags are given to each `skerry agent`.
	AgentFlags []string `json:"agentFlags,omitempty"`
	// Ports are published on the machine.
	Ports []Port `json:"ports,omitempty"`
}

// nodeNames lists the server, and then the agents.
func (o Options) nodeNames() []string {
	var names []string
	for index := range o.Agents + 1 {
		names = append(names, nodeName(index))
	}
	return names
}

func (o Options) validate() error {
	if o.Agents < 0 || o.Agents > maxAgents {
		return health.Problemf("give --agents a number in that range", "a dev cluster has 0 to %d agents, not %d", maxAgents, o.Agents)
	}
	for _, flag := range slices.Concat(o.ServerFlags, o.AgentFlags) {
		switch name, _, _ := strings.Cut(flag, "="); name {
		case "--data-dir", "-d", "--write-kubeconfig", "-o":
			return health.Problemf("leave it out; "+RootVariable+" moves the whole cluster",
				"%s cannot be set in a dev cluster, which has a file system of its own", name)
		}
	}
	for _, flag := range o.AgentFlags {
		switch name, _, _ := strings.Cut(flag, "="); name {
		case "--server", "-s", "--token", "-t", "--token-file", "--node-name", "--node-ip", "-i":
			return health.Problemf("leave it out", "%s cannot be set for the agents: the dev cluster chooses it for each", name)
		}
	}
	for i, port := range o.Ports {
		if !slices.Contains(o.nodeNames(), port.Node) {
			return health.Problemf("give --publish one of "+strings.Join(o.nodeNames(), ", ")+", or raise --agents",
				"cannot publish %s: the cluster would have no node %s", port, port.Node)
		}
		if j := slices.IndexFunc(o.Ports[:i], port.clashes); j >= 0 {
			return health.Problemf("give each a port of its own", "%s and %s take the same port of the machine", o.Ports[j], port)
		}
	}
	return nil
}
