package harness

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// Faults are rules on the network's bridge, so hosts see only silence: their
// links stay up, and their own firewalls stay as they were.
const faultTable = `table bridge faults {
	set alone { type ifname; }
	set apart { type ifname . ifname; }
	chain forward {
		type filter hook forward priority 0;
		iifname @alone drop
		oifname @alone drop
		iifname . oifname @apart drop
	}
}
`

// Cut drops all that the host sends or is sent, until its network is healed.
func (h *Host) Cut(t testing.TB) {
	t.Helper()
	h.LAN.nft(t, faultTable+fmt.Sprintf("add element bridge faults alone { %q }\n", h.Port()))
}

// Partition drops all traffic between the two sides. Both still reach any host
// that is on neither.
func (n *Network) Partition(t testing.TB, side, other []*Host) {
	t.Helper()
	script := faultTable
	for _, a := range side {
		for _, b := range other {
			script += fmt.Sprintf("add element bridge faults apart { %[1]q . %[2]q, %[2]q . %[1]q }\n", a.Port(), b.Port())
		}
	}
	n.nft(t, script)
}

// Heal undoes every Cut and Partition.
func (n *Network) Heal(t testing.TB) {
	t.Helper()
	n.nft(t, faultTable+"delete table bridge faults\n")
}

func (n *Network) nft(t testing.TB, script string) {
	t.Helper()
	Must(t, n.Do(func() error {
		cmd := exec.Command("nft", "--file", "-")
		cmd.Stdin = strings.NewReader(script)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("nft: %w\n%s", err, out)
		}
		return nil
	}))
}
