package dev

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/nshost"
)

// Options says how a cluster should run.
type Options struct {
	// Offline leaves the machine's network alone, and the cluster with no way out.
	Offline bool `json:"offline"`
	// ServerFlags are given to `skerry server`.
	ServerFlags []string `json:"serverFlags,omitempty"`
}

func (o Options) validate() error {
	for _, flag := range o.ServerFlags {
		name, _, _ := strings.Cut(flag, "=")
		if slices.Contains([]string{"--data-dir", "-d", "--write-kubeconfig", "-o"}, name) {
			return health.Problemf("leave it out; "+RootVariable+" moves the whole cluster",
				"%s cannot be set in a dev cluster, which has a file system of its own", name)
		}
	}
	return nil
}

// program is where a host has its copy of this program, so that rebuilding or
// deleting the original does no harm.
const program = "/usr/local/bin/skerry"

// Up makes the cluster run with these options and this program, and waits until
// it is ready. A cluster that runs in another way is restarted with its data.
func (c *Cluster) Up(ctx context.Context, opts Options) (Status, error) {
	if err := opts.validate(); err != nil {
		return Status{}, err
	}
	log, err := c.start(opts)
	if err != nil {
		return Status{}, err
	}
	if err := c.awaitReady(ctx, log); err != nil {
		return Status{}, err
	}
	if err := c.writeKubeconfig(); err != nil {
		return Status{}, err
	}
	return c.Status(ctx)
}

// start returns the server's log from now on.
func (c *Cluster) start(opts Options) (log logReader, err error) {
	unlock, err := c.lock()
	if err != nil {
		return log, err
	}
	defer unlock()
	s, err := readState(c.file(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		s, err = c.create()
	}
	if err != nil {
		return log, err
	}
	server, err := c.ensureHost(serverName, s.Subnet, 0)
	if err != nil {
		return log, err
	}
	build, err := thisBuild()
	if err != nil {
		return log, err
	}
	log = followLog(c.logFile(serverName))
	same := s.Build == build && s.Options.Offline == opts.Offline && slices.Equal(s.Options.ServerFlags, opts.ServerFlags)
	if same && serving(server) {
		if opts.Offline {
			return log, nil
		}
		return log, openWayOut(server.Network, s) // the machine's network may have changed
	}

	c.progress("Starting the server's host")
	if err := c.stop(s); err != nil {
		return log, err
	}
	api, err := listenOnLoopback(s.Port)
	if err != nil {
		return log, err
	}
	defer func() { _ = api.Close() }()
	s.Options, s.Build, s.Port = opts, build, api.Addr().(*net.TCPAddr).Port
	if err := c.save(s); err != nil {
		return log, err
	}
	if !opts.Offline {
		err = openWayOut(server.Network, s)
	}
	if err == nil {
		err = c.boot(server, opts, api)
	}
	if err != nil {
		return log, errors.Join(err, c.stop(s))
	}
	return log, nil
}

func (c *Cluster) create() (state, error) {
	if entries, _ := os.ReadDir(c.file()); len(entries) > 0 {
		return state{}, health.Problemf("move it away, or set "+RootVariable, "%s holds files but no dev cluster", c.file())
	}
	taken, err := c.subnetsInUse()
	if err != nil {
		return state{}, err
	}
	subnet, err := freeSubnet(taken)
	if err != nil {
		return state{}, err
	}
	if err := makePassable(c.file()); err != nil {
		return state{}, err
	}
	s := state{Subnet: subnet, Link: linkPrefix + strings.ToLower(rand.Text()[:6]), Options: Options{Offline: true}}
	return s, c.save(s)
}

// ensureHost returns the index'th host of the cluster, on a running network.
func (c *Cluster) ensureHost(name string, subnet netip.Prefix, index int) (*nshost.Host, error) {
	network, err := nshost.OpenNetwork(c.file(networkDir))
	if errors.Is(err, fs.ErrNotExist) {
		network, err = nshost.NewNetwork(c.file(networkDir))
	} else if err == nil {
		err = network.Start()
	}
	if err != nil {
		return nil, err
	}
	if h, err := c.host(name); !errors.Is(err, fs.ErrNotExist) {
		return h, err
	}
	return nshost.Create(nshost.Options{
		Dir:       c.file(hostsDir, name),
		Name:      name,
		Network:   network,
		Addresses: []netip.Prefix{hostAddress(subnet, index)},
		Gateway:   gateway(subnet).Addr(),
	})
}

// boot switches a host on and leaves Serve running in it.
func (c *Cluster) boot(h *nshost.Host, opts Options, api *net.TCPListener) error {
	if err := h.Boot(); err != nil {
		return err
	}
	if err := install(h); err != nil {
		return fmt.Errorf("copy this program into the cluster: %w", err)
	}
	cmd := h.Command(context.Background(), program, append([]string{"dev", ServeCommand, "--"}, opts.ServerFlags...)...)
	var resolvConf []byte
	if !opts.Offline {
		resolver, err := host.DetectResolver("")
		if err != nil {
			return err
		}
		resolvConf = resolver.ForPods()
		cmd.Env = append(cmd.Env, proxyVariables()...)
	}
	if err := os.WriteFile(h.Path("/etc/resolv.conf"), resolvConf, 0o644); err != nil {
		return err
	}
	log, err := os.OpenFile(c.logFile(h.Name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	socket, err := api.File()
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{socket}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // it outlives the terminal
	return cmd.Start()
}

const ownProgram = "/proc/self/exe"

func thisBuild() (string, error) {
	info, err := os.Stat(ownProgram)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%d bytes at %d", info.Size(), info.ModTime().UnixNano()), nil
}

func install(h *nshost.Host) error {
	from, err := os.Open(ownProgram)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	// Inside the host, a symlink on the way cannot lead to the machine's files.
	cmd := h.Command(context.Background(), "sh", "-ec", `mkdir -p "${0%/*}"; rm -f "$0"; cat >"$0"; chmod 755 "$0"`, program)
	cmd.Stdin = from
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func proxyVariables() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return name != "HTTP_PROXY" && name != "HTTPS_PROXY" && name != "NO_PROXY"
	})
}

// listenOnLoopback prefers the last port, which copies of the kubeconfig name.
func listenOnLoopback(port int) (*net.TCPListener, error) {
	l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil && port != 0 {
		return listenOnLoopback(0)
	}
	return l, err
}

// serving reports whether Serve runs in the host.
func serving(h *nshost.Host) bool {
	processes, _ := h.Processes() // a host that is off has none
	return slices.ContainsFunc(processes, func(p nshost.Process) bool {
		i := slices.Index(p.Args, program) // the shell that starts it comes first, briefly
		return i >= 0 && len(p.Args) > i+2 && p.Args[i+1] == "dev" && p.Args[i+2] == ServeCommand
	})
}
