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
	hosts, err := c.hosts()
	if err != nil {
		return true, err
	}
	for _, h := range hosts {
		if err := h.Remove(); err != nil {
			return true, err
		}
	}
	network, err := nshost.OpenNetwork(c.file(networkDir))
	if err == nil {
		err = network.Remove()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return true, err
	}
	return true, nshost.RemoveTree(c.file(), stateFile)
}

// stop switches the hosts off, and undoes what was done to the machine's network.
func (c *Cluster) stop(s state) error {
	hosts, err := c.hosts()
	for _, h := range hosts {
		err = errors.Join(err, h.Stop())
	}
	if s.Options.Offline {
		return err
	}
	return errors.Join(err, closeWayOut(s))
}
