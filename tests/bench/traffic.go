package main

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// traffic is the IP bytes that the measured agent sent and received.
type traffic struct {
	withServer, withPeer uint64
	window               time.Duration
}

// countTraffic counts at the bridge while during runs. The hosts' own
// firewalls stay as Skerry left them.
func (f *fleet) countTraffic(during func() error) (t traffic, err error) {
	if _, err := f.nft(fmt.Sprintf(`table bridge traffic {
		counter server {}
		counter peer {}
		chain forward {
			type filter hook forward priority 0;
			ip saddr . ip daddr { %[1]s . %[2]s, %[2]s . %[1]s } counter name server
			ip saddr . ip daddr { %[1]s . %[3]s, %[3]s . %[1]s } counter name peer
		}
	}`, f.agent.ip, f.server.ip, f.peer.ip)); err != nil {
		return t, err
	}
	began := time.Now()
	if err := during(); err != nil {
		return t, err
	}
	t.window = time.Since(began)
	err = errors.Join(f.readCounter("server", &t.withServer), f.readCounter("peer", &t.withPeer))
	_, removal := f.nft("delete table bridge traffic")
	return t, errors.Join(err, removal)
}

func (l *lan) readCounter(name string, bytes *uint64) error {
	listing, err := l.nft("list counter bridge traffic " + name)
	if err == nil {
		_, rest, _ := strings.Cut(listing, " bytes ")
		_, err = fmt.Sscan(rest, bytes)
	}
	return err
}

// nft runs a script in the network's own namespace.
func (l *lan) nft(script string) (output string, err error) {
	err = l.Do(func() error {
		cmd := exec.Command("nft", "--file", "-")
		cmd.Stdin = strings.NewReader(script + "\n")
		out, err := cmd.CombinedOutput()
		if output = string(out); err != nil {
			return fmt.Errorf("nft: %w: %s", err, out)
		}
		return nil
	})
	return output, err
}
