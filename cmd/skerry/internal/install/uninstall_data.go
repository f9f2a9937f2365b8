package install

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"skerry/agent"
	"skerry/datastore"
	"skerry/datastore/snapshot"
	"skerry/internal/atomicfile"
	"skerry/internal/datadir"
	"skerry/internal/paths"
)

// keptToken starts the name of a server token that snapshots need. Under its
// own name, the next cluster here would take it over.
const keptToken = "snapshot-token-"

// madeData lists what Skerry makes in a data directory. A list of what to keep
// would delete whatever nobody has thought of.
var madeData = []string{
	"payload", "depot", "last-time", "node-name.json", "reserve", ".*.new", "*/.*.new",
	"server/tls", "server/db", "server/logs", "server/keys.json", "server/token", "server/node-token", "server/agent-token",
	"agent/tls", "agent/cache", "agent/containerd", "agent/etc/containerd/config.toml",
	"agent/membership.json", "agent/pod-addresses.json", "agent/offline-since",
}

// madeByKubelet is the same for the kubelet's folder.
var madeByKubelet = []string{
	"pods", "pods-api", "plugins", "plugins_registry", "device-plugins", "pod-resources", "checkpoints", "pki", "image_manager", "*_state", "*_checkpoint",
}

// removeKubelet leaves the folders, which every Kubernetes shares, to a kubelet that runs.
func (r *removal) removeKubelet() error {
	if _, err := os.Stat(r.settings.DataDir.AgentTLS()); err != nil {
		return nil //nolint:nilerr // no node of ours has run here
	}
	if conn, err := net.Dial("unix", paths.Kubelet+"/pod-resources/kubelet.sock"); err == nil {
		r.keep(paths.Kubelet, "in use by another kubelet")
		return conn.Close()
	}
	if err := agent.UnmountKubelet(); err != nil {
		return err
	}
	err := errors.Join(r.Remove(paths.Kubelet, madeByKubelet...), r.Remove("/var/log", "pods/*_*_*", "containers/*_*_*.log"))
	r.tidy(paths.Kubelet)
	for _, dir := range []string{"/var/lib/cni/results", "/var/lib/cni"} { // the CNI library's cache
		_ = unix.Rmdir(dir) // it stays unless it is empty
	}
	return err
}

func (r *removal) removeData() error {
	dir := r.settings.DataDir
	stamp := dir.Join("format-version")
	if _, err := os.Stat(stamp); err != nil {
		r.keep(string(dir), "not a data directory of Skerry's")
		return nil //nolint:nilerr // nothing in it is ours
	}
	lock, err := datadir.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if r.purge {
		err = errors.Join(r.purgeElsewhere(), r.Remove(string(dir), slices.Concat(madeData, []string{"server", "agent", "storage", keptToken + "*"})...))
	} else if err = r.keepPrecious(); err == nil {
		err = r.Remove(string(dir), madeData...)
	}
	if err != nil {
		return err
	}
	// The stamp stays with what is kept, for a later --purge.
	r.Keep = append(r.Keep, stamp)
	r.tidy(string(dir))
	if left, _ := os.ReadDir(string(dir)); len(left) == 1 || r.purge && len(r.Mounts) == 0 {
		err = os.Remove(stamp)
		_ = unix.Rmdir(string(dir)) // it stays unless it is empty
	}
	return err
}

func (r *removal) keepPrecious() error {
	s, dir := r.settings, r.settings.DataDir
	folders := []string{dir.Join("storage"), s.Server.LocalStoragePath}
	for _, volume := range agent.Volumes(s) {
		folders = append(folders, filepath.Dir(volume))
	}
	slices.Sort(folders)
	for _, folder := range slices.Compact(folders) {
		r.keep(folder, "volumes")
	}
	r.keep(dir.Join("agent", "volumes"), "the list of volumes")

	for _, folder := range slices.Compact([]string{dir.Join("server", "db", "snapshots"), s.Snapshots.Dir}) {
		r.keep(folder, "snapshots")
	}
	// Even with none here: one may have been saved anywhere.
	if token, err := os.ReadFile(dir.Join("server", "token")); err == nil {
		if err := atomicfile.Write(dir.Join(fmt.Sprintf("%s%.4x", keptToken, sha256.Sum256(token))), token, 0o600); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(string(dir))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), keptToken) {
			r.keep(dir.Join(entry.Name()), "the token that opens the snapshots")
		}
	}
	return err
}

// purgeElsewhere takes only this node's share of folders that others may use too.
func (r *removal) purgeElsewhere() error {
	files := agent.Volumes(r.settings)
	snapshots, err := snapshot.Folder(r.settings.Snapshots.Dir).List(context.Background())
	for _, s := range snapshots {
		if takenBy(s.Location) == r.settings.Node.Name {
			files = append(files, s.Location)
		}
	}
	// Those in the data directory go with it, unless a mount is in the way.
	files = slices.DeleteFunc(files, func(file string) bool {
		return strings.HasPrefix(file, r.settings.DataDir.Server()+"/") || strings.HasPrefix(file, r.settings.DataDir.Join("storage")+"/")
	})
	return errors.Join(err, r.removeFiles(files...))
}

// takenBy asks the snapshot, because one node's name may be the end of another's.
func takenBy(file string) string {
	f, err := os.Open(file)
	if err != nil {
		return ""
	}
	defer f.Close()
	header, _ := snapshot.Read(f, func(datastore.Record) error { return io.EOF }) // the header is enough
	return header.Node
}
