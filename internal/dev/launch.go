package dev

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"skerry/internal/host"
	"skerry/internal/nshost"
)

const (
	// program is where a host has its copy of this program, so that rebuilding
	// or deleting the original does no harm.
	program    = "/usr/local/bin/skerry"
	ownProgram = "/proc/self/exe"
)

// launch is how a host's Serve is started.
type launch struct {
	Args []string `json:"args"`
	Env  []string `json:"env,omitempty"`
	// Basis sums up all else that the host must be restarted for.
	Basis string `json:"basis"`
}

// planLaunch describes a launch of this program, which depends on basis.
func planLaunch(args []string, basis any) (launch, error) {
	info, err := os.Stat(ownProgram)
	if err != nil {
		return launch{}, err
	}
	return launch{Args: args, Basis: fmt.Sprintf("%d bytes at %d, %q", info.Size(), info.ModTime().UnixNano(), basis)}, nil
}

// runs reports whether a host is already doing what l asks.
func (s *state) runs(h *nshost.Host, l launch) bool {
	last := s.Launches[h.Name]
	return last.Basis == l.Basis && slices.Equal(last.Args, l.Args) && serving(h)
}

// prepare boots a host afresh with this program, ready for serve to launch l.
func (c *Cluster) prepare(s *state, h *nshost.Host, l launch) error {
	c.progress("Starting " + h.Name)
	if err := h.Stop(); err != nil {
		return err
	}
	if err := h.Boot(); err != nil {
		return err
	}
	self, err := os.Open(ownProgram)
	if err != nil {
		return err
	}
	defer func() { _ = self.Close() }()
	if err := put(h, program, "755", self); err != nil {
		return err
	}
	var resolvConf []byte
	if !s.Options.Offline {
		resolver, err := host.DetectResolver("")
		if err != nil {
			return err
		}
		resolvConf, l.Env = resolver.ForPods(), proxyVariables()
	}
	if s.Launches == nil {
		s.Launches = map[string]launch{}
	}
	s.Launches[h.Name] = l
	return put(h, "/etc/resolv.conf", "644", bytes.NewReader(resolvConf))
}

// put writes a file from inside the host, where a symlink on the way cannot
// lead to the machine's files.
func put(h *nshost.Host, path, mode string, content io.Reader) error {
	const script = `umask 022; mkdir -p "${0%/*}"; rm -f "$0"; umask 077; cat >"$0"; chmod "$1" "$0"`
	cmd := h.Command(context.Background(), "sh", "-ec", script, path, mode)
	cmd.Stdin = content
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("write %s on %s: %w: %s", path, h.Name, err, bytes.TrimSpace(out))
	}
	return nil
}

// serveNode starts Skerry on a node that has just booted.
func (c *Cluster) serveNode(s *state, h *nshost.Host) error {
	if err := c.syncArchives(s.Archives, h); err != nil {
		return err
	}
	if h.Name != serverName {
		return c.serve(h, s.Launches[h.Name])
	}
	api, err := listenOnLoopback(s.Port)
	if err != nil {
		return err
	}
	s.Port = api.Addr().(*net.TCPAddr).Port
	socket, err := detach(api)
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	return c.serve(h, s.Launches[h.Name], socket)
}

// serve leaves Serve running in a host, with sockets of the machine.
func (c *Cluster) serve(h *nshost.Host, l launch, sockets ...*os.File) error {
	log, err := c.openLog(h)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := h.Command(context.Background(), program, append([]string{"dev", ServeCommand, "--"}, l.Args...)...)
	cmd.Env = append(cmd.Env, l.Env...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, sockets
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // it outlives the terminal
	return cmd.Start()
}

// serving reports whether Serve runs in the host.
func serving(h *nshost.Host) bool {
	processes, _ := h.Processes() // a host that is off has none
	return slices.ContainsFunc(processes, func(p nshost.Process) bool {
		i := slices.Index(p.Args, program) // the shell that starts it comes first, briefly
		return i >= 0 && len(p.Args) > i+2 && p.Args[i+1] == "dev" && p.Args[i+2] == ServeCommand
	})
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

// detach trades a socket for a file that a child can inherit.
func detach(socket interface {
	io.Closer
	File() (*os.File, error)
}) (*os.File, error) {
	defer func() { _ = socket.Close() }()
	return socket.File()
}
