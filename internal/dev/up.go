package dev

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	"skerry/internal/health"
	"skerry/internal/nshost"
	"skerry/internal/paths"
)

// tokenFile is where an agent finds its token.
const tokenFile = "/etc/skerry/token"

// Up makes the cluster run this program, with its last options as edit changes
// them, and waits until it is ready. Only the nodes that must are restarted.
func (c *Cluster) Up(ctx context.Context, edit func(*Options)) (Status, error) {
	before, err := c.configure(edit)
	if err != nil {
		return Status{}, err
	}
	// Flags that keep a node from starting are forgotten, or the next up would
	// fail on them too.
	for _, phase := range []struct {
		start  func(*state) ([]startup, error)
		giveUp func(*state) error
	}{
		{c.startServer, func(s *state) error {
			s.Options.ServerFlags = before.ServerFlags
			return c.stop(*s)
		}},
		{c.startAgents, func(s *state) error {
			s.Options.AgentFlags = before.AgentFlags
			return nil
		}},
	} {
		if err := c.bringUp(ctx, phase.start); errors.Is(err, errExited) {
			return Status{}, errors.Join(err, c.change(phase.giveUp))
		} else if err != nil {
			return Status{}, err
		}
	}
	return c.Status(ctx)
}

// bringUp starts nodes, and then waits for them without the lock.
func (c *Cluster) bringUp(ctx context.Context, start func(*state) ([]startup, error)) error {
	var started []startup
	err := c.change(func(s *state) (err error) {
		started, err = start(s)
		return err
	})
	if err != nil {
		return err
	}
	for _, node := range started {
		if err := c.awaitReady(ctx, node); err != nil {
			return err
		}
	}
	return c.change(c.writeKubeconfig)
}

// configure records new options, making the cluster if need be, and returns the
// old ones. Options that cannot work change nothing.
func (c *Cluster) configure(edit func(*Options)) (before Options, err error) {
	unlock, err := c.lock()
	if err != nil {
		return before, err
	}
	defer unlock()
	defer func() { _ = os.Remove(c.root) }() // fails unless no cluster was ever made
	s, err := readState(c.file(stateFile))
	absent := errors.Is(err, fs.ErrNotExist)
	if err != nil && !absent {
		return before, err
	}
	before = s.Options
	opts := before
	edit(&opts)
	if err := opts.validate(); err != nil {
		return before, err
	}
	if err := c.checkPortsFree(opts.Ports, before.Ports); err != nil {
		return before, err
	}
	if absent {
		s, err = c.create()
	} else if opts.Offline != before.Offline {
		err = c.stop(s)
	}
	if err != nil {
		return before, err
	}
	s.Options = opts
	return before, c.save(s)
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
	return state{Subnet: subnet, Link: linkPrefix + strings.ToLower(rand.Text()[:6])}, makePassable(c.file())
}

// startServer also connects the cluster to the machine.
func (c *Cluster) startServer(s *state) ([]startup, error) {
	server, err := c.ensureHost(serverName, s.Subnet, 0)
	if err != nil {
		return nil, err
	}
	started := []startup{c.watch(server)}
	l, err := planLaunch(append([]string{"server"}, s.Options.ServerFlags...), "")
	if err == nil && !s.Options.Offline {
		err = openWayOut(server.Network, *s) // even if it is open: the machine's network may have changed
	}
	if err == nil {
		err = c.publish(s)
	}
	if err == nil {
		err = c.ensureNode(s, server, l, nil)
	}
	if err != nil && !serving(server) {
		err = errors.Join(err, c.stop(*s))
	}
	return started, err
}

// startAgents needs a server that is ready.
func (c *Cluster) startAgents(s *state) ([]startup, error) {
	server, err := c.host(serverName)
	if err != nil {
		return nil, err
	}
	if err := c.removeSpareAgents(s, server); err != nil || s.Options.Agents == 0 {
		return nil, err
	}
	url, token, err := invitation(server)
	if err != nil {
		return nil, err
	}
	// Agents learn some settings from the server as they start.
	l, err := planLaunch(append([]string{"agent", "--server=" + url, "--token-file=" + tokenFile}, s.Options.AgentFlags...), s.Options.ServerFlags)
	if err != nil {
		return nil, err
	}
	var started []startup
	for index := 1; index <= s.Options.Agents; index++ {
		h, err := c.ensureHost(nodeName(index), s.Subnet, index)
		if err != nil {
			return nil, err
		}
		started = append(started, c.watch(h))
		if err := c.ensureNode(s, h, l, token); err != nil {
			return nil, err
		}
	}
	return started, nil
}

// ensureNode leaves a node alone if it runs as l says, and else restarts it.
func (c *Cluster) ensureNode(s *state, h *nshost.Host, l launch, token []byte) error {
	if s.runs(h, l) {
		return nil
	}
	if err := c.prepare(s, h, l); err != nil {
		return err
	}
	if token != nil {
		if err := put(h, tokenFile, "600", bytes.NewReader(token)); err != nil {
			return err
		}
	}
	return c.serveNode(s, h)
}

// invitation returns what an agent needs to join.
func invitation(server *nshost.Host) (url string, token []byte, err error) {
	address, err := apiAddress(server.Path(paths.Kubeconfig))
	if err != nil {
		return "", nil, err
	}
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return "", nil, err
	}
	token, err = server.Command(context.Background(), "cat", paths.DefaultData.Join("server", "agent-token")).Output()
	if err != nil {
		return "", nil, fmt.Errorf("read the server's agent token: %w", err)
	}
	return "https://" + net.JoinHostPort(server.Addresses[0].Addr().String(), port), token, nil
}

// removeSpareAgents deletes each one's Node before its host, so that a removal
// that was interrupted is found again.
func (c *Cluster) removeSpareAgents(s *state, server *nshost.Host) error {
	nodes, err := c.nodes()
	if err != nil {
		return err
	}
	for _, h := range nodes {
		if slices.Contains(s.Options.nodeNames(), h.Name) {
			continue
		}
		c.progress("Removing " + h.Name)
		if err := h.Stop(); err != nil {
			return err
		}
		out, err := server.Command(context.Background(), program, "kubectl", "--kubeconfig="+paths.Kubeconfig, "--cache-dir=",
			"--request-timeout=1m", "delete", "node", h.Name, "--ignore-not-found", "--wait=false").CombinedOutput()
		if err != nil {
			return fmt.Errorf("delete node %s: %w: %s", h.Name, err, bytes.TrimSpace(out))
		}
		if err := c.removeHost(s, h.Name); err != nil {
			return err
		}
	}
	return nil
}
