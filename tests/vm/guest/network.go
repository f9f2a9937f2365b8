package guest

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"skerry/tests/harness"
)

// Network is an Ethernet hub with no uplink.
type Network struct {
	socket string

	mu        sync.Mutex
	addresses int
	ports     []chan []byte
	tap       func(frame []byte)
}

// NewNetwork returns a network that lasts as long as the test.
func NewNetwork(t testing.TB) *Network {
	t.Helper()
	n := &Network{socket: filepath.Join(socketDir(t), "hub")}
	listener, err := net.Listen("unix", n.socket)
	harness.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go n.serve(conn)
		}
	}()
	return n
}

// Tap shows each frame to see, one at a time, until the next call. Nil ends it.
func (n *Network) Tap(see func(frame []byte)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.tap = see
}

func (n *Network) newAddress() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.addresses++
	return fmt.Sprintf("192.0.2.%d", 10+n.addresses)
}

// serve carries one guest's frames, each of which QEMU precedes with its length.
func (n *Network) serve(conn net.Conn) {
	defer conn.Close()
	port, unplugged := make(chan []byte, 4096), make(chan struct{})
	defer close(unplugged)
	n.mu.Lock()
	n.ports = append(n.ports, port)
	n.mu.Unlock()
	go func() {
		for {
			select {
			case packet := <-port:
				_, _ = conn.Write(packet) // the reader sees the failure too
			case <-unplugged:
				return
			}
		}
	}()
	for {
		var length [4]byte
		if _, err := io.ReadFull(conn, length[:]); err != nil {
			return
		}
		packet := append(length[:], make([]byte, binary.BigEndian.Uint32(length[:]))...)
		if _, err := io.ReadFull(conn, packet[4:]); err != nil {
			return
		}
		n.repeat(port, packet)
	}
}

func (n *Network) repeat(from chan []byte, packet []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.tap != nil {
		n.tap(packet[4:])
	}
	for _, port := range n.ports {
		if port == from {
			continue
		}
		select {
		case port <- packet:
		default: // a guest that is down must not hold up the others
		}
	}
}
