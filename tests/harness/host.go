package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"skerry/internal/nshost"
)

// Every host has an ext4 image of its own, so that it can lose power, and so
// that the machine's file system and free space do not matter to the kubelet.
const diskSize = 8 << 30

// Network is a LAN, 192.0.2.0/24, with no way out. Nothing answers at its
// gateway's address.
type Network struct {
	*nshost.Network
	gateway, last netip.Addr
}

// NewNetwork makes a network for several hosts.
func NewNetwork(t testing.TB) *Network {
	t.Helper()
	Require(t)
	network, err := nshost.NewNetwork(scratch(t))
	Must(t, err)
	t.Cleanup(func() { Must(t, network.Remove()) })
	gateway := netip.MustParseAddr("192.0.2.1")
	return &Network{Network: network, gateway: gateway, last: gateway}
}

// NewHost boots a host on the network's next address.
func (n *Network) NewHost(t testing.TB, name string) *Host {
	t.Helper()
	n.last = n.last.Next()
	h := newHost(t, nshost.Options{
		Name:      name,
		Network:   n.Network,
		Addresses: []netip.Prefix{netip.PrefixFrom(n.last, 24)},
		Gateway:   n.gateway,
	})
	h.LAN, h.IP = n, n.last.String()
	return h
}

// Host is a machine with skerry and workload on its PATH.
type Host struct {
	*nshost.Host
	// LAN is the network that the host is on, if any.
	LAN *Network
	// IP is the address of the uplink, if there is one.
	IP string
	// Env is added to the environment of programs started from now on.
	Env []string

	logDir string
}

// NewHost boots a host named "server", alone on a network.
func NewHost(t testing.TB) *Host {
	t.Helper()
	return NewNetwork(t).NewHost(t, "server")
}

// NewOfflineHost boots a host named "server" that has only loopback.
func NewOfflineHost(t testing.TB) *Host {
	t.Helper()
	Require(t)
	return newHost(t, nshost.Options{Name: "server"})
}

func newHost(t testing.TB, opts nshost.Options) *Host {
	t.Helper()
	opts.Dir, opts.DiskSize, opts.Share = scratch(t), diskSize, []string{SkerryBinary(), WorkloadBinary()}
	made, err := nshost.Create(opts)
	Must(t, err)
	h := &Host{Host: made, logDir: t.TempDir()}
	t.Cleanup(func() {
		if t.Failed() {
			h.dump(t)
		}
		Must(t, h.Remove())
	})
	Must(t, h.Boot())
	h.Link(t, "skerry", SkerryBinary())
	h.Link(t, "workload", WorkloadBinary())
	return h
}

// Link puts a program on the host's PATH under the given name.
func (h *Host) Link(t testing.TB, name, target string) {
	t.Helper()
	link := h.Path("/usr/local/bin/" + name)
	Must(t, os.RemoveAll(link))
	Must(t, os.Symlink(target, link))
}

// Sync makes all that is on the host's disk outlast a power cut.
func (h *Host) Sync(t testing.TB) {
	t.Helper()
	h.Run(t, "sync", "--file-system", "/")
}

// WriteFile writes a file in the host, and makes its folder.
func (h *Host) WriteFile(t testing.TB, path, text string, mode fs.FileMode) {
	t.Helper()
	Must(t, os.MkdirAll(h.Path(filepath.Dir(path)), 0o755))
	Must(t, os.WriteFile(h.Path(path), []byte(text), mode))
}

// ReadFile reads a file in the host.
func (h *Host) ReadFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(h.Path(path))
	Must(t, err)
	return string(data)
}

// Exists reports whether the host has a file or folder.
func (h *Host) Exists(path string) bool {
	_, err := os.Lstat(h.Path(path))
	return !errors.Is(err, fs.ErrNotExist)
}

// Run runs a program that must succeed, and returns its standard output.
func (h *Host) Run(t testing.TB, name string, args ...string) string {
	t.Helper()
	out, err := h.Try(name, args...)
	Must(t, err)
	return out
}

// Try runs a program and returns its standard output. The error quotes all that
// the program printed, and wraps an *exec.ExitError.
func (h *Host) Try(name string, args ...string) (string, error) {
	return h.TryWithInput("", name, args...)
}

// TryWithInput is Try with text on standard input.
func (h *Host) TryWithInput(input, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := h.Command(ctx, name, args...)
	cmd.Env = append(cmd.Env, h.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	cmd.WaitDelay = 5 * time.Second // a child that it left may hold the pipes
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s %s: %w\n%s%s", name, strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// Get makes an HTTP request from the host to an IP address, on a connection of
// its own, and returns the body of a successful reply.
func (h *Host) Get(url string) (string, error) {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: h.DialContext, DisableKeepAlives: true}}
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", url, resp.Status, body)
	}
	return string(body), err
}

// dump prints what helps to explain a failure.
func (h *Host) dump(t testing.TB) {
	logs, _ := filepath.Glob(filepath.Join(h.logDir, "*")) // the pattern is valid
	for _, file := range logs {
		text, err := os.ReadFile(file)
		Must(t, err)
		t.Logf("--- %s: log %s\n%s", h.Name, filepath.Base(file), lastLines(string(text), 80))
	}
	if !h.Exists("/run/skerry") {
		return
	}
	for _, args := range [][]string{
		{"status"},
		{"kubectl", "--request-timeout=5s", "get", "nodes,pods", "--all-namespaces", "--output=wide"},
		{"kubectl", "--request-timeout=5s", "get", "events", "--all-namespaces", "--field-selector=type=Warning"},
	} {
		out, err := h.Try("skerry", args...)
		if err != nil {
			out = err.Error()
		}
		t.Logf("--- %s: skerry %s\n%s", h.Name, strings.Join(args, " "), lastLines(out, 60))
	}
}

func lastLines(text string, n int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "")
}
