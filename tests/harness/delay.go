package harness

import (
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"skerry/internal/nshost"
)

// Degrade gives the host's link a round trip, and loses a share of its frames
// in each direction, until the test ends. The host must not reboot meanwhile.
//
// Not every kernel has netem, so the frames pass through this process:
//
//	host's port - a bridge of its own - tap - here - tap - the network's bridge
func (h *Host) Degrade(t testing.TB, roundTrip time.Duration, loss float64) {
	t.Helper()
	port, lan := named(h.Port()), named(nshost.Bridge)
	own := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "b" + h.Port()}}
	near, far := newTap("n"+h.Port()), newTap("f"+h.Port())
	Must(t, h.LAN.Do(func() error {
		if err := errors.Join(netlink.LinkAdd(own), netlink.LinkAdd(near), netlink.LinkAdd(far)); err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetUp(own), attach(near, own), attach(far, lan), attach(port, own))
	}))
	var carriers sync.WaitGroup
	carriers.Go(func() { carry(near.Fds[0], far.Fds[0], roundTrip/2, loss) })
	carriers.Go(func() { carry(far.Fds[0], near.Fds[0], roundTrip/2, loss) })
	t.Cleanup(func() {
		Must(t, errors.Join(near.Fds[0].Close(), far.Fds[0].Close()))
		carriers.Wait()
		Must(t, h.LAN.Do(func() error { return errors.Join(attach(port, lan), netlink.LinkDel(own)) }))
	})
}

func named(name string) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
}

// newTap describes a tap that goes away when its file is closed.
func newTap(name string) *netlink.Tuntap {
	return &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name},
		Mode:      netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
}

func attach(link, bridge netlink.Link) error {
	bridge, err := netlink.LinkByName(bridge.Attrs().Name) // for its index
	if err != nil {
		return err
	}
	return errors.Join(netlink.LinkSetMaster(link, bridge), netlink.LinkSetUp(link))
}

// carry copies frames, in order and each after the delay, until from is closed.
func carry(from, to *os.File, delay time.Duration, loss float64) {
	type frame struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan frame, 4096)
	go func() {
		defer close(inFlight)
		for {
			data := make([]byte, 2048) // above the MTU
			size, err := from.Read(data)
			if err != nil {
				return
			}
			if rand.Float64() >= loss {
				inFlight <- frame{data[:size], time.Now().Add(delay)}
			}
		}
	}()
	for f := range inFlight {
		time.Sleep(time.Until(f.due))
		_, _ = to.Write(f.data) // one more frame lost
	}
}
