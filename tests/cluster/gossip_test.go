package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"skerry/tests/harness"
)

const gossipPort = 7946

func TestGossip(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t))
	if sockets := c.Run(t, "ss", "--listening", "--numeric", "--tcp", "--udp"); strings.Contains(sockets, ":7946 ") {
		t.Errorf("a lone server gossips:\n%s", sockets)
	}

	// The names are long, so that random bytes do not spell them.
	open, distant, silent := c.LAN.NewHost(t, "open-agent"), c.LAN.NewHost(t, "distant-agent"), c.LAN.NewHost(t, "silent-agent")
	blockGossip(t, distant, "!= "+open.IP)
	blockGossip(t, silent, "0.0.0.0/0")
	overheard := overhearGossip(t, open)
	for _, h := range []*harness.Host{open, distant, silent} {
		c.AddAgent(t, h)
	}

	t.Run("status shows the server, the link and the peers", func(t *testing.T) {
		for _, peer := range []*harness.Host{c.Host, distant} {
			waitForPeer(t, open, peer, true)
		}
		waitForPeer(t, c.Host, open, true)
		expectText(t, open.Run(t, "skerry", "status"),
			"Server  "+c.IP+":6443, connected since", "Peer    server at "+c.IP+", alive since", "Peer    distant-agent at "+distant.IP+", alive since")
	})
	t.Run("a node that gossip cannot reach works", func(t *testing.T) {
		url := runBehindService(t, c, harness.PodOn(silent.Name, "web", "serve"))
		open.Call(t, url)
		expectText(t, c.Kubectl(t, "logs", "web"), "listening")
		if status := waitUntilHealthy(t, silent); !status.Link.Connected || len(status.Peers) > 0 {
			t.Errorf("want a link and no peers, got %+v", status)
		}
	})
	t.Run("no name is on the wire", func(t *testing.T) {
		harness.Eventually(t, "gossip over both TCP and UDP", func() error {
			heard := overheard(t)
			for _, name := range []string{"server", open.Name, distant.Name} {
				if bytes.Contains(heard[unix.IPPROTO_TCP], []byte(name)) || bytes.Contains(heard[unix.IPPROTO_UDP], []byte(name)) {
					t.Fatalf("%q was sent in the clear", name)
				}
			}
			if tcp, udp := len(heard[unix.IPPROTO_TCP]), len(heard[unix.IPPROTO_UDP]); tcp < 200 || udp < 200 {
				return fmt.Errorf("heard %d and %d bytes", tcp, udp)
			}
			return nil
		})
	})
	t.Run("agents follow the server to a new address", func(t *testing.T) {
		moveHost(t, c.Host, "192.0.2.99")
		for _, h := range []*harness.Host{open, distant} {
			harness.Eventually(t, h.Name+" to follow", func() error {
				status, err := h.Status()
				if err == nil && (!status.Link.Connected || status.Link.Server != c.IP+":6443") {
					err = fmt.Errorf("its link is %+v", status.Link)
				}
				return err
			})
		}
		waitForPeer(t, open, c.Host, true)
		c.RunPod(t, harness.PodOn(distant.Name, "later", "serve"))
		expectText(t, c.Kubectl(t, "logs", "later"), "listening")
	})
	t.Run("status shows a dead peer", func(t *testing.T) {
		distant.Cut(t)
		waitForPeer(t, open, distant, false)
		expectText(t, open.Run(t, "skerry", "status"), "Peer    distant-agent at "+distant.IP+", not heard from since")
	})
}

// blockGossip drops a host's gossip with the addresses that match an nft expression.
func blockGossip(t *testing.T, h *harness.Host, addresses string) {
	t.Helper()
	script := "add table ip block\n"
	for hook, end := range map[string]string{"input": "saddr", "output": "daddr"} {
		script += fmt.Sprintf("add chain ip block %[1]s { type filter hook %[1]s priority 0; }\n", hook)
		script += fmt.Sprintf("add rule ip block %s ip %s %s meta l4proto { tcp, udp } th dport %d drop\n", hook, end, addresses, gossipPort)
	}
	_, err := h.TryWithInput(script, "nft", "--file", "-")
	harness.Must(t, err)
}

func waitForPeer(t *testing.T, h, peer *harness.Host, alive bool) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s to see %s with alive=%t", h.Name, peer.Name, alive), func() error {
		status, err := h.Status()
		if err == nil && !slices.ContainsFunc(status.Peers, func(p harness.Peer) bool {
			return p.Name == peer.Name && p.Address == peer.IP && p.Alive == alive
		}) {
			err = fmt.Errorf("its peers are %+v", status.Peers)
		}
		return err
	})
}

// overhearGossip records what a host receives. The function that it returns
// gives the payloads of the gossip so far, by IP protocol.
func overhearGossip(t *testing.T, h *harness.Host) func(*testing.T) map[byte][]byte {
	t.Helper()
	var socket int
	ipv4 := int(binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP)))
	harness.Must(t, h.Do(func() (err error) {
		socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, ipv4)
		return err
	}))
	t.Cleanup(func() { harness.Must(t, unix.Close(socket)) })
	harness.Must(t, unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20))

	heard, packet := map[byte][]byte{}, make([]byte, 1<<16)
	return func(t *testing.T) map[byte][]byte {
		for {
			size, err := unix.Read(socket, packet)
			if errors.Is(err, unix.EAGAIN) {
				return heard
			}
			harness.Must(t, err)
			protocol, segment := packet[9], packet[4*(packet[0]&0xf):size]
			if binary.BigEndian.Uint16(segment) != gossipPort && binary.BigEndian.Uint16(segment[2:]) != gossipPort {
				continue
			}
			header := 8
			if protocol == unix.IPPROTO_TCP {
				header = 4 * int(segment[12]>>4)
			}
			heard[protocol] = append(heard[protocol], segment[header:]...)
		}
	}
}
