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
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/validation"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
)

const (
	// DefaultName is the name of the cluster unless another is asked for.
	DefaultName = "skerry"
	// RootVariable moves the folder that holds all dev clusters.
	RootVariable = "SKERRY_DEV_DIR"

	defaultRoot   = "/var/lib/skerry-dev"
	formatVersion = 2
)

// The files in a cluster's folder.
const (
	stateFile      = "cluster.json"
	kubeconfigFile = "kubeconfig"
	networkDir     = "network"
	hostsDir       = "hosts"
	imagesDir      = "images"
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
	// Options is how the user wants the cluster to run.
	Options Options `json:"options"`
	// Launches is what each host was last started with, by its name.
	Launches map[string]launch `json:"launches,omitempty"`
	// Archives are those in the images folder, oldest first.
	Archives []archive `json:"archives,omitempty"`
	// Merges are the user's kubeconfigs that hold the cluster's context.
	Merges []merge `json:"merges,omitempty"`
}

// Named returns the cluster of that name. Long work tells progress what it is
// doing.
func Named(name string, progress func(string)) (*Cluster, error) {
	if len(name) > 40 || len(validation.IsDNS1123Label(name)) > 0 {
		return nil, health.Problemf("use up to 40 lower-case letters, digits and inner hyphens", "%q cannot name a dev cluster", name)
	}
	if os.Geteuid() != 0 {
		return nil, health.Problemf("run it with sudo", "a dev cluster is made of namespaces, which needs root")
	}
	root, err := filepath.Abs(cmp.Or(os.Getenv(RootVariable), defaultRoot))
	return &Cluster{name: name, root: root, progress: progress}, err
}

// all returns the clusters that exist beside c, and c if it does.
func (c *Cluster) all() []*Cluster {
	entries, _ := os.ReadDir(c.root) // missing until the first cluster is made
	var clusters []*Cluster
	for _, entry := range entries {
		other := &Cluster{name: entry.Name(), root: c.root, progress: c.progress}
		if _, err := os.Stat(other.file(stateFile)); err == nil {
			clusters = append(clusters, other)
		}
	}
	return clusters
}

// command spells a `skerry dev` command for this cluster, for use in a fix.
func (c *Cluster) command(words string) string {
	if c.name != DefaultName {
		words += " --name " + c.name
	}
	return "`skerry dev " + words + "`"
}

func (c *Cluster) errAbsent() error {
	fix := "make it with " + c.command("up")
	var names []string
	for _, other := range c.all() {
		names = append(names, other.name)
	}
	if len(names) > 0 {
		fix += ", or give --name one of " + strings.Join(names, ", ")
	}
	return health.Problemf(fix, "the dev cluster %s is absent", c.name)
}

func (c *Cluster) errStopped() error {
	return health.Problemf("run "+c.command("up"), "the dev cluster %s is stopped", c.name)
}

func (c *Cluster) file(elem ...string) string {
	return filepath.Join(append([]string{c.root, c.name}, elem...)...)
}

// state returns the record of a cluster that must exist.
func (c *Cluster) state() (state, error) {
	s, err := readState(c.file(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = c.errAbsent()
	}
	return s, err
}

// change calls f with the lock held, and saves what it did to the record even
// if it fails half way.
func (c *Cluster) change(f func(*state) error) error {
	if _, err := c.state(); err != nil { // taking the lock would make a folder
		return err
	}
	unlock, err := c.lock()
	if err != nil {
		return err
	}
	defer unlock()
	s, err := c.state()
	if err != nil {
		return err
	}
	err = f(&s)
	return errors.Join(err, c.save(s))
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
