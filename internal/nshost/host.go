// Package nshost makes hosts out of Linux namespaces, for dev clusters, tests
// and benchmarks. It needs root and Linux 5.13.
//
// A host has its own network, mounts, processes, name, IPC and cgroups. It
// sees the machine's programs, but what it writes goes to its own disk. It
// outlives the process that made it: all that is known about it is in its
// folder, so another process can Open it.
package nshost

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Options describes a host.
type Options struct {
	// Dir holds the host's disk and state. It must be missing or empty.
	Dir string `json:"-"`
	// Name is the host name: a DNS label.
	Name string
	// Network is where the host's eth0 is plugged in. Without one, the host
	// has only loopback.
	Network *Network `json:"-"`
	// Addresses are given to eth0.
	Addresses []netip.Prefix
	// Gateway, if valid, is the next hop of the default route.
	Gateway netip.Addr
	// DiskSize is the size in bytes of a sparse ext4 image. With 0 the disk is
	// a plain folder, and PowerCut and BytesWritten are not available.
	DiskSize int64
	// Share lists files and folders of the machine to show read-only at the
	// same path. Only those under /tmp, /var and /run need it: the host has
	// its own of these three, and sees the rest anyway.
	Share []string
}

// Host is a handle on a host. It keeps no state, and is safe to share.
type Host struct {
	dir string
	hostRecord
}

// hostRecord is what never changes about a host.
type hostRecord struct {
	Options
	MachineID  string
	NetworkDir string
}

const hostFile = "host.json"

// Create makes a host that is switched off. Boot starts it.
func Create(opts Options) (*Host, error) {
	if len(validation.IsDNS1123Label(opts.Name)) > 0 {
		return nil, fmt.Errorf("host name %q is not a DNS label", opts.Name)
	}
	if opts.Network == nil && (len(opts.Addresses) > 0 || opts.Gateway.IsValid()) {
		return nil, fmt.Errorf("host %s has addresses but no network", opts.Name)
	}
	dir, err := claim(opts.Dir)
	if err != nil {
		return nil, err
	}
	id := make([]byte, 16)
	_, _ = rand.Read(id) // never fails
	h := &Host{dir: dir, hostRecord: hostRecord{Options: opts, MachineID: hex.EncodeToString(id)}}
	if opts.Network != nil {
		h.NetworkDir = opts.Network.dir
	}
	if err := save(h.file(hostFile), h.hostRecord); err != nil {
		return nil, err
	}
	if err := h.formatDisk(); err != nil {
		return nil, errors.Join(err, h.Remove())
	}
	return Open(dir)
}

// Open returns the host in dir. The error is fs.ErrNotExist if there is none.
func Open(dir string) (*Host, error) {
	dir, err := resolve(dir)
	if err != nil {
		return nil, err
	}
	h := &Host{dir: dir}
	if err := load(h.file(hostFile), &h.hostRecord); err != nil {
		return nil, err
	}
	h.Dir = dir
	if h.NetworkDir != "" {
		h.Network = &Network{dir: h.NetworkDir}
	}
	return h, nil
}

// Running reports whether the host is switched on.
func (h *Host) Running() bool {
	_, err := runningKeeper(h.dir)
	return err == nil
}

// Path returns a name by which the machine reaches a file of the running host.
// The name lasts until the host stops, and leads nowhere if it is off. An
// absolute symlink on the way is resolved on the machine, not in the host.
func (h *Host) Path(path string) string {
	root := filepath.Join(os.DevNull, h.Name+"-is-off")
	if k, err := runningKeeper(h.dir); err == nil {
		root = k.proc("root")
	}
	return filepath.Join(root, filepath.Clean("/"+path))
}

// DiskPath returns where a file under the host's /var is kept, on or off. It
// works only for a disk that is a plain folder.
func (h *Host) DiskPath(path string) string { return h.file(diskDir, "root", path) }

// Do calls f on a thread that is in the host's network namespace. Sockets and
// programs that f starts stay there; goroutines that it starts do not.
func (h *Host) Do(f func() error) error { return enter(h.dir, unix.CLONE_NEWNET, f) }

// DialContext connects from inside the host. The address must be an IP address
// and port, or the path of a Unix socket in the host.
func (h *Host) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	// A slow dial must stay out of the mount namespace, or it keeps the disk busy.
	namespaces := unix.CLONE_NEWNET
	if network == "unix" {
		namespaces |= unix.CLONE_NEWNS
	} else if _, err := netip.ParseAddrPort(address); err != nil {
		// A name would be looked up, and maybe dialled, on the machine's network.
		return nil, fmt.Errorf("dial %s in host %s: %w", address, h.Name, err)
	}
	err = enter(h.dir, namespaces, func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a TCP port inside the host.
func (h *Host) Listen(network, address string) (l net.Listener, err error) {
	err = h.Do(func() error {
		l, err = net.Listen(network, address)
		return err
	})
	return l, err
}

// Process is a process in a host.
type Process struct {
	// PID is the number by which the machine knows it.
	PID  int
	Name string
	Args []string
}

// Processes lists the host's live processes, except for its PID 1.
func (h *Host) Processes() ([]Process, error) {
	k, err := runningKeeper(h.dir)
	if err != nil {
		return nil, err
	}
	pids, err := k.Cgroups.members()
	var list []Process
	for _, pid := range pids {
		if p, ok := describe(pid); ok && pid != k.PID {
			list = append(list, p)
		}
	}
	return list, err
}

// Stop kills every process of the host and unmounts its disk cleanly. Stopping
// a host that is off does nothing.
func (h *Host) Stop() error {
	if err := stopKeeper(h.dir); err != nil {
		return err
	}
	// The kernel would remove the cable too, but in its own time.
	if err := h.unplug(); err != nil {
		return err
	}
	return h.awaitDiskRelease()
}

// PowerCut stops the host and loses all that it has not synced to its disk.
func (h *Host) PowerCut() error {
	k, err := runningKeeper(h.dir)
	if err != nil {
		return err
	}
	// As ext4 shuts down, a sync may succeed for data that is dropped. No program may live to see that.
	if err := h.cutDisk(k.Cgroups.freeze); err != nil {
		return err
	}
	err = h.unplug()
	k.Cgroups.killFrozen()
	return errors.Join(err, h.Stop())
}

// Crash is Stop, except that peers hear silence, not the kernel closing each
// connection.
func (h *Host) Crash() error { return errors.Join(h.unplug(), h.Stop()) }

// Remove stops the host and deletes its folder.
func (h *Host) Remove() error {
	if err := h.Stop(); err != nil {
		return err
	}
	return RemoveTree(h.dir, hostFile)
}

func (h *Host) id() []byte {
	id, _ := hex.DecodeString(h.MachineID) // written by Create
	return id
}

func (h *Host) file(elem ...string) string {
	return filepath.Join(append([]string{h.dir}, elem...)...)
}
