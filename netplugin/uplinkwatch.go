package netplugin

import (
	"net/netip"
	"slices"
	"time"

	"skerry/internal/config"
	"skerry/netplugin/internal/nl"
)

// LookInterval is the time between calls of UplinkWatch.Look.
const LookInterval = 3 * time.Second

// How many looks in a row must agree. Each move restarts Skerry, so one that
// is not needed waits until the cable has stopped flapping.
const (
	looksToMove     = 2
	looksToFailBack = int(time.Minute / LookInterval)
)

// UplinkWatch decides when a running node takes other addresses.
type UplinkWatch struct {
	Node config.Node
	Past Past

	changes   nl.Changes
	addresses []address // nil if they must be listed
	listed    time.Time
	candidate []netip.Addr
	looks     int
}

// Look returns the addresses to move to, once it is time.
func (w *UplinkWatch) Look() ([]netip.Addr, error) {
	// The kernel drops some routes without a word.
	if w.changes.Happened() || w.addresses == nil || time.Since(w.listed) > trustFor {
		w.listed = time.Now()
		var err error
		if w.addresses, err = hostAddresses(); err != nil {
			return nil, err
		}
	}
	return w.judge(w.addresses)
}

// Close ends the watch.
func (w *UplinkWatch) Close() { w.changes.Close() }

func (w *UplinkWatch) judge(addresses []address) ([]netip.Addr, error) {
	choose := func(failBack bool) ([]netip.Addr, error) {
		return chooseIPs(addresses, w.Node, len(w.Past.IPs) > 1, Past{IPs: w.Past.IPs, Link: w.Past.Link, failBack: failBack})
	}
	ips, err := choose(false)
	needed := looksToMove
	if slices.Equal(ips, w.Past.IPs) {
		ips, err = choose(true)
		needed = looksToFailBack
	}
	if !slices.Equal(ips, w.candidate) {
		w.candidate, w.looks = ips, 0
	}
	if w.looks++; w.looks < needed || slices.Equal(ips, w.Past.IPs) {
		return nil, err
	}
	return ips, err
}
