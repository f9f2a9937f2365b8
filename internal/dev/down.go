package dev

import (
	"errors"
	"io/fs"
	"os"

	"skerry/internal/nshost"
)

// Down deletes the cluster with all its data, and reports whether there was one.
func (c *Cluster) Down() (existed bool, err error) {
	unlock, err := c.lock()
	if err != nil {
		return false, err
	}
	defer unlock()
	defer func() { _ = os.Remove(c.root) }() // fails if it holds anything else
	s, err := readState(c.file(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}

	c.progress("Removing the cluster")
	if err := c.stop(s); err != nil {
		return true, err
	}
	// A kubeconfig that cannot be edited is no reason to keep the cluster.
	for _, m := range s.Merges {
		err = errors.Join(err, m.undo(c.context()))
	}
	return true, errors.Join(err, nshost.RemoveTree(c.file(), stateFile))
}

// Stop switches the cluster off, and keeps all that Up needs to bring it back.
func (c *Cluster) Stop() error {
	return c.change(func(s *state) error {
		c.progress("Stopping the cluster")
		return c.stop(*s)
	})
}

// stop ends every process, and undoes what was done to the machine's network.
func (c *Cluster) stop(s state) error {
	hosts, err := c.nodes()
	if ports, err := c.host(portsName); err == nil {
		hosts = append(hosts, ports)
	}
	for _, h := range hosts {
		err = errors.Join(err, h.Stop())
	}
	if !s.Options.Offline {
		err = errors.Join(err, closeWayOut(s))
	}
	if err != nil {
		return err
	}
	network, err := nshost.OpenNetwork(c.file(networkDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return network.Stop()
}
