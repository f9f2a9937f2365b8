package dev

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"

	"skerry/internal/health"
	"skerry/internal/nshost"
)

const serverName = "server"

func nodeName(index int) string {
	if index == 0 {
		return serverName
	}
	return fmt.Sprintf("agent-%d", index)
}

func (c *Cluster) host(name string) (*nshost.Host, error) {
	return nshost.Open(c.file(hostsDir, name))
}

// nodes returns the hosts of the nodes that have been made, the server first.
func (c *Cluster) nodes() ([]*nshost.Host, error) {
	var nodes []*nshost.Host
	for index := range maxAgents + 1 {
		if h, err := c.host(nodeName(index)); err == nil {
			nodes = append(nodes, h)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return nodes, nil
}

// node returns the host of a node that the user has named.
func (c *Cluster) node(name string) (*nshost.Host, error) {
	if _, err := c.state(); err != nil {
		return nil, err
	}
	nodes, err := c.nodes()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, h := range nodes {
		if h.Name == name {
			return h, nil
		}
		names = append(names, h.Name)
	}
	return nil, health.Problemf("name one of "+strings.Join(names, ", "), "the dev cluster %s has no node %q", c.name, name)
}

// runningNode is node for one that must be switched on.
func (c *Cluster) runningNode(name string) (*nshost.Host, error) {
	h, err := c.node(name)
	if err == nil && !h.Running() {
		err = health.Problemf("run "+c.command("up"), "node %s is stopped", name)
	}
	return h, err
}

// cutOff reports whether a cut keeps an agent from its server.
func (c *Cluster) cutOff(h *nshost.Host) bool {
	server, err := c.host(serverName)
	return h.Name != serverName && (h.IsCut() || err == nil && server.IsCut())
}

// ensureHost returns the host with the index'th address, on a running network.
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

func (c *Cluster) removeHost(s *state, name string) error {
	h, err := c.host(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	delete(s.Launches, name)
	return errors.Join(h.Remove(), os.RemoveAll(c.logFile(name)))
}
