// Package dev runs a cluster on the developer's own machine, on hosts made of
// namespaces.
package dev

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/nshost"
)

const (
	// DefaultName is the name of the cluster unless another is asked for.
	DefaultName = "skerry"
	// RootVariable moves the folder that holds all dev clusters.
	RootVariable = "SKERRY_DEV_DIR"

	defaultRoot   = "/var/lib/skerry-dev"
	formatVersion = 1
	serverName    = "server"
)

// The files in a cluster's folder.
const (
	stateFile      = "cluster.json"
	kubeconfigFile = "kubeconfig"
	networkDir     = "network"
	hostsDir       = "hosts"
)

// Cluster is a dev cluster, which need not exist yet.
type Cluster struct {
	name, root string
	progress   func(string)
}

// state is a cluster's record on disk.
type state struct {
	Version int `json:"version"`
	// Subnet is the hosts' network. Its first address is their gateway.
	Subnet netip.Prefix `json:"subnet"`
	// Link names the machine's link and nftables table while there is a way out.
	Link string `json:"link"`
	// Port is where the API is on the machine's loopback.
	Port int `json:"port"`
	// Options and Build are what the hosts were last started with.
	Options Options `json:"options"`
	Build   string  `json:"build"`
}

// Named returns the cluster of that name. Long work tells progress what it is
// doing.
func Named(name string, progress func(string)) (*Cluster, error) {
	if os.Geteuid() != 0 {
		return nil, health.Problemf("run it with sudo", "a dev cluster is made of namespaces, which needs root")
	}
	root, err := filepath.Abs(cmp.Or(os.Getenv(RootVariable), defaultRoot))
	return &Cluster{name: name, root: root, progress: progress}, err
}

func (c *Cluster) file(elem ...string) string {
	return filepath.Join(append([]string{c.root, c.name}, elem...)...)
}

func (c *Cluster) logFile(host string) string { return c.file(host + ".log") }

func (c *Cluster) host(name string) (*nshost.Host, error) {
	return nshost.Open(c.file(hostsDir, name))
}

// hosts returns those that have been created.
func (c *Cluster) hosts() ([]*nshost.Host, error) {
	entries, err := os.ReadDir(c.file(hostsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var hosts []*nshost.Host
	for _, entry := range entries {
		if h, err := c.host(entry.Name()); err == nil {
			hosts = append(hosts, h)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return hosts, nil
}

func readState(path string) (state, error) {
	var s state
	data, err := os.ReadFile(path)
	if err != nil {
		return s, err
	}
	// The rest of a newer format may not parse.
	var header struct{ Version int }
	if json.Unmarshal(data, &header) == nil && header.Version > formatVersion {
		return s, health.Problemf("use the release of Skerry that made this cluster",
			"%s has format %d, and this release knows only %d", path, header.Version, formatVersion)
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return s, fmt.Errorf("read %s: %w", path, err)
	}
	if !s.Subnet.IsValid() || !linkName.MatchString(s.Link) {
		return s, fmt.Errorf("%s is not the record of a dev cluster", path)
	}
	return s, nil
}

func (c *Cluster) save(s state) error {
	s.Version = formatVersion
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return atomicfile.Write(c.file(stateFile), data, 0o600)
}

// lock waits until no other command is changing any cluster: they share the
// machine's addresses and forwarding.
func (c *Cluster) lock() (unlock func(), err error) {
	for {
		if err := makePassable(c.root); err != nil {
			return nil, err
		}
		root, err := os.Open(c.root)
		if err != nil {
			return nil, err
		}
		unlock = func() { _ = root.Close() }
		if err := unix.Flock(int(root.Fd()), unix.LOCK_EX); err != nil {
			unlock()
			return nil, fmt.Errorf("lock %s: %w", c.root, err)
		}
		// The last holder may have removed the folder.
		held, _ := root.Stat()
		if now, err := os.Stat(c.root); err == nil && os.SameFile(held, now) {
			return unlock, nil
		}
		unlock()
	}
}

// makePassable makes a missing folder, through which the user behind sudo can
// reach the kubeconfig whatever the umask.
func makePassable(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}
