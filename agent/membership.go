package agent

import (
	"encoding/json"
	"os"

	"skerry/internal/atomicfile"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

const membershipVersion = 1

// membership is what a node remembers of its cluster, so that it can start
// without asking.
type membership struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	// Configured is the server in the settings, and Reached the one that last
	// answered. A new setting outranks what was learnt under the old.
	Configured string           `json:"configured"`
	Reached    string           `json:"reached"`
	Cluster    wire.ClusterInfo `json:"cluster"`
}

// readMembership returns an empty membership in place of a missing or damaged
// one: a server can tell it all again.
func readMembership(dir paths.Data) (membership, error) {
	var m membership
	text, _ := os.ReadFile(dir.Membership())
	err := json.Unmarshal(text, &m)
	if m.Version > membershipVersion {
		return m, supervise.BadSettings(health.Problemf("run the newer Skerry that wrote it",
			"%s has version %d, which is newer than this release's %d", dir.Membership(), m.Version, membershipVersion))
	}
	if err != nil || len(m.Cluster.Settings.PodCIDRs) == 0 {
		m = membership{}
	}
	return m, nil
}

func (m membership) write(dir paths.Data) error {
	m.Version, m.Cluster.Epoch = membershipVersion, "" // or each restart of a server would cost a write
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(dir.Membership(), text, 0o600)
}

// Joined returns the settings of the cluster that the node in dir has joined, if it has.
func Joined(dir paths.Data) (config.Cluster, bool) {
	m, err := readMembership(dir)
	return m.Cluster.Settings, err == nil && m.Node != ""
}
