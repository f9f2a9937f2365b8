package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/paths"
)

const keptNameVersion = 1

// keptName lets a node stay the same Node when its host is renamed.
type keptName struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	// Host is the host's name at the last start.
	Host string `json:"host"`
	// Machine last ran under the name. It is empty on a server, whose Node is copied with its datastore.
	Machine host.Machine `json:"machine,omitzero"`
}

func keptNameFile(dir paths.Data) string { return dir.Join("node-name.json") }

// HostName returns the host's name, or nothing if a node could not have it.
func HostName() string {
	name, _ := hostName(os.Hostname)
	return name
}

func hostName(ask func() (string, error)) (string, error) {
	given, err := ask()
	if err != nil {
		return "", health.Problemf("set node-name", "cannot read the host's name: %w", err)
	}
	if given = strings.TrimSpace(given); given == "" || given == "(none)" { // the kernel's word for it
		return "localhost", nil
	}
	name, err := parseNodeName(given)
	if err != nil {
		return "", fmt.Errorf("the host's name %q: %w", given, err)
	}
	return name, nil
}

func (l *loading) completeName() error {
	n := &l.settings.Node
	kept, err := readKeptName(l.settings.DataDir)
	if err != nil || n.Name != "" {
		return err
	}
	own, err := hostName(l.hostname)
	switch copied := err == nil && own != kept.Host && own != kept.Node && l.machine().Differs(kept.Machine); {
	case copied && l.settings.Join.Token != "":
		l.warnf("this disk is a copy of node %s's, so it joins as %s. If it is the same node, set node-name to %[1]s", kept.Node, own)
		kept.Node = ""
	case copied:
		l.warnf("this disk may be a copy of node %s's. If both machines run, give this one a node-name and a token", kept.Node)
	}
	if n.Name = cmp.Or(kept.Node, own); n.Name == "" {
		return err
	}
	return nil
}

// readKeptName takes a damaged file for none.
func readKeptName(dir paths.Data) (keptName, error) {
	read := func(file string) (kept keptName) {
		text, _ := os.ReadFile(file)
		_ = json.Unmarshal(text, &kept) // a name that did not come through is caught below
		kept.Node, _ = parseNodeName(kept.Node)
		return kept
	}
	kept := read(keptNameFile(dir))
	if kept.Version > keptNameVersion {
		return kept, health.Problemf("run the newer Skerry that wrote it",
			"%s has version %d, which is newer than this release's %d", keptNameFile(dir), kept.Version, keptNameVersion)
	}
	if kept.Node == "" {
		kept = keptName{Node: read(dir.Membership()).Node}
	}
	return kept, nil
}

// KeepName makes the node's name the default of later starts. Call it once the cluster has accepted the name.
func KeepName(s *Settings, role Role) error {
	kept := keptName{Version: keptNameVersion, Node: s.Node.Name, Host: HostName()}
	if role == RoleAgent {
		kept.Machine = host.ThisMachine()
	}
	text, err := json.Marshal(kept)
	if err != nil {
		return err
	}
	return atomicfile.Write(keptNameFile(s.DataDir), text, 0o600)
}
