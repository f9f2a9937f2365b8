package dev

import "context"

// SetCut drops all of a node's traffic, or lets it pass again.
func (c *Cluster) SetCut(node string, cut bool) error {
	return c.change(func(*state) error {
		h, err := c.node(node)
		if err != nil {
			return err
		}
		return h.SetCut(cut)
	})
}

// Reboot kills a node without warning, starts it as it was, and waits until it
// is ready.
func (c *Cluster) Reboot(ctx context.Context, node string) error {
	return c.bringUp(ctx, func(s *state) ([]startup, error) {
		h, err := c.runningNode(node)
		if err != nil {
			return nil, err
		}
		c.progress("Rebooting " + node)
		if err := h.Crash(); err != nil {
			return nil, err
		}
		if err := h.Boot(); err != nil {
			return nil, err
		}
		started := []startup{c.watch(h)}
		return started, c.serveNode(s, h)
	})
}
