package dev

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"skerry/internal/health"
)

// Published ports are carried by a host of their own, which holds sockets of
// the machine and calls the nodes across the bridge. So they need no way out,
// feel a cut, and change without a node's restart.
const (
	portsName  = "ports"
	portsIndex = 252 // the subnet's last address
)

// listen opens the port on the machine.
func (p Port) listen() (*os.File, error) {
	network := p.Protocol + "6"
	if p.Listen.Addr().Is4() {
		network = p.Protocol + "4"
	}
	var err error
	if p.Protocol == "udp" {
		var socket *net.UDPConn
		if socket, err = net.ListenUDP(network, net.UDPAddrFromAddrPort(p.Listen)); err == nil {
			return detach(socket)
		}
	} else {
		var socket *net.TCPListener
		if socket, err = net.ListenTCP(network, net.TCPAddrFromAddrPort(p.Listen)); err == nil {
			return detach(socket)
		}
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, health.Problemf("give --publish another port, or stop the program that `ss -lntup` shows on it",
			"cannot publish %s: port %d of this machine is in use", p, p.Listen.Port())
	}
	return nil, health.Problemf("give --publish an address of this machine", "cannot publish %s: %w", p, err)
}

// checkPortsFree tries the wanted ports, except those that the cluster holds.
func (c *Cluster) checkPortsFree(wanted, held []Port) error {
	if h, err := c.host(portsName); err != nil || !serving(h) {
		held = nil
	}
	for _, port := range wanted {
		if slices.ContainsFunc(held, port.clashes) {
			continue
		}
		socket, err := port.listen()
		if err != nil {
			return err
		}
		_ = socket.Close()
	}
	return nil
}

// publish makes the machine's ports match the options.
func (c *Cluster) publish(s *state) error {
	ports := s.Options.Ports
	if len(ports) == 0 {
		return c.removeHost(s, portsName)
	}
	args := []string{portsName}
	for _, port := range ports {
		node := hostAddress(s.Subnet, slices.Index(s.Options.nodeNames(), port.Node))
		args = append(args, fmt.Sprintf("%s/%s", netip.AddrPortFrom(node.Addr(), port.NodePort), port.Protocol))
	}
	l, err := planLaunch(args, ports)
	if err != nil {
		return err
	}
	h, err := c.ensureHost(portsName, s.Subnet, portsIndex)
	if err != nil || s.runs(h, l) {
		return err
	}
	if err := c.prepare(s, h, l); err != nil {
		return err
	}
	var sockets []*os.File
	for _, port := range ports {
		socket, err := port.listen()
		if err != nil {
			return err
		}
		defer func() { _ = socket.Close() }()
		sockets = append(sockets, socket)
	}
	return c.serve(h, l, sockets...)
}

// servePorts joins each inherited socket to its target, ADDRESS:PORT/PROTOCOL.
func servePorts(ctx context.Context, targets []string) error {
	for i, target := range targets {
		address, protocol, _ := strings.Cut(target, "/")
		if protocol == "udp" {
			socket, err := inherit(firstSocket+i, net.FilePacketConn)
			if err != nil {
				return err
			}
			go forwardUDP(socket, address)
			continue
		}
		socket, err := inherit(firstSocket+i, net.FileListener)
		if err != nil {
			return err
		}
		go forward(ctx, socket, func() (string, error) { return address, nil })
	}
	<-ctx.Done()
	return nil
}
