package nshost

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Network is a bridge in a namespace of its own, which the machine cannot see.
type Network struct{ dir string }

// Bridge is the name of the bridge inside a Network.
const Bridge = "br0"

const networkFile = "network.json"

// NewNetwork starts a network whose state is in dir, a missing or empty folder.
func NewNetwork(dir string) (*Network, error) {
	dir, err := claim(dir)
	if err != nil {
		return nil, err
	}
	n := &Network{dir: dir}
	if err := save(filepath.Join(dir, networkFile), struct{}{}); err != nil {
		return nil, err
	}
	if err := n.Start(); err != nil {
		return nil, errors.Join(err, n.Remove())
	}
	return n, nil
}

// OpenNetwork returns the network in dir. The error is fs.ErrNotExist if there
// is none.
func OpenNetwork(dir string) (*Network, error) {
	dir, err := resolve(dir)
	if err != nil {
		return nil, err
	}
	if err := load(filepath.Join(dir, networkFile), &struct{}{}); err != nil {
		return nil, err
	}
	return &Network{dir: dir}, nil
}

// Start brings the network back after the machine has restarted. It does
// nothing to one that is running.
func (n *Network) Start() error {
	if _, err := runningKeeper(n.dir); !errors.Is(err, ErrOff) {
		return err
	}
	cmd := exec.Command(shell, "-c", "read -r _ && exec sleep infinity")
	return startKeeper(n.dir, cmd, unix.CLONE_NEWNET, func(k *keeper, _ func() error) error {
		if systemdRuns() {
			if err := startScope(fmt.Sprintf("skerry-network-%d", k.PID), k.PID); err != nil {
				return err
			}
		}
		return k.enter(unix.CLONE_NEWNET, func() error {
			if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: Bridge}}); err != nil {
				return fmt.Errorf("make a bridge: %w", err)
			}
			return errors.Join(linkUp("lo"), linkUp(Bridge))
		})
	})
}

// Do calls f on a thread that is in the network's namespace, for example to
// run nft there. See Host.Do.
func (n *Network) Do(f func() error) error { return enter(n.dir, unix.CLONE_NEWNET, f) }

// Uplink joins the network to the caller's own with a link of the given name
// and address. Deleting that link undoes it.
func (n *Network) Uplink(name string, address netip.Prefix) error {
	if err := n.plug(name, "uplink", nil, true); err != nil {
		return err
	}
	return linkUp(name, address)
}

// Stop ends the network until Start. Stop its hosts first.
func (n *Network) Stop() error { return stopKeeper(n.dir) }

// Remove stops the network and deletes its folder.
func (n *Network) Remove() error {
	if err := n.Stop(); err != nil {
		return err
	}
	return RemoveTree(n.dir, networkFile)
}

// Port is the name of the host's link inside its Network.
func (h *Host) Port() string { return "h" + h.MachineID[:12] }

// plug makes a cable from a link in the owner's namespace, or else the
// caller's, to a port of the bridge.
func (n *Network) plug(name, port string, owner *keeper, pass bool) error {
	k, err := runningKeeper(n.dir)
	if err != nil {
		return err
	}
	cable := netlink.NewVeth(netlink.NewLinkAttrs())
	cable.Name, cable.PeerName, cable.PeerNamespace = name, port, netlink.NsPid(k.PID)
	add := func() error { return netlink.LinkAdd(cable) }
	if owner != nil {
		err = owner.enter(unix.CLONE_NEWNET, add)
	} else {
		err = add()
	}
	if err != nil {
		return fmt.Errorf("make link %s: %w", name, err)
	}
	return n.setPort(port, pass)
}

// setPort decides whether the bridge passes a port's frames. The link is up
// either way, so that the far end sees only silence.
func (n *Network) setPort(port string, pass bool) error {
	return n.Do(func() error {
		end, err := netlink.LinkByName(port)
		if err != nil {
			return err
		}
		if !pass {
			return errors.Join(netlink.LinkSetNoMaster(end), netlink.LinkSetUp(end))
		}
		bridge, err := netlink.LinkByName(Bridge)
		if err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetMaster(end, bridge), netlink.LinkSetUp(end))
	})
}

const cutFile = "cut"

// SetCut drops all traffic to and from the host, or lets it pass again. The
// choice lasts when the host is switched off and on.
func (h *Host) SetCut(cut bool) error {
	err := os.RemoveAll(h.file(cutFile))
	if cut {
		err = os.WriteFile(h.file(cutFile), nil, 0o600)
	}
	if err != nil || h.Network == nil || !h.Running() {
		return err
	}
	return h.Network.setPort(h.Port(), !cut)
}

// IsCut reports the last choice of SetCut.
func (h *Host) IsCut() bool {
	_, err := os.Stat(h.file(cutFile))
	return err == nil
}

func (h *Host) unplug() error {
	if h.Network == nil {
		return nil
	}
	err := h.Network.Do(func() error {
		return netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: h.Port()}})
	})
	if errors.Is(err, ErrOff) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EINVAL) {
		return nil // already gone
	}
	return err
}

// connect sets up the network of a booting host.
func (h *Host) connect(k *keeper) error {
	if h.Network == nil {
		return k.enter(unix.CLONE_NEWNET, func() error { return linkUp("lo") })
	}
	if err := h.Network.plug("eth0", h.Port(), k, !h.IsCut()); err != nil {
		return err
	}
	return k.enter(unix.CLONE_NEWNET, func() error {
		// Like a real card, it keeps its address: neighbours remember it.
		mac := append(net.HardwareAddr{0x02}, h.id()[:5]...)
		eth0, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		err = errors.Join(netlink.LinkSetHardwareAddr(eth0, mac), linkUp("lo"), linkUp("eth0", h.Addresses...))
		if err != nil || !h.Gateway.IsValid() {
			return err
		}
		if err := netlink.RouteAdd(&netlink.Route{Gw: h.Gateway.AsSlice()}); err != nil {
			return fmt.Errorf("route through %s: %w", h.Gateway, err)
		}
		return nil
	})
}

func linkUp(name string, addresses ...netip.Prefix) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find link %s: %w", name, err)
	}
	for _, a := range addresses {
		ipNet := &net.IPNet{IP: a.Addr().AsSlice(), Mask: net.CIDRMask(a.Bits(), a.Addr().BitLen())}
		if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet, Flags: unix.IFA_F_NODAD}); err != nil {
			return fmt.Errorf("give %s the address %s: %w", name, a, err)
		}
	}
	return netlink.LinkSetUp(link)
}
