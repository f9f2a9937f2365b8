package memory

import (
	"math"
	"math/rand/v2"
	"testing"
)

// smallest is what a kernel leaves of 512 MB for a server, and of 256 for an agent.
var smallest = map[bool]int64{true: 450 * MiB, false: 220 * MiB}

func allocatable(total int64, server bool) int64 {
	r := ReserveOf(total, server)
	return total - r.Skerry - r.Host - r.Eviction
}

func TestReserveProperties(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		total := int64(math.Exp2(26 + 18*random.Float64())) // 64 MiB to 16 TiB
		server := random.IntN(2) == 0
		r, forPods := ReserveOf(total, server), allocatable(total, server)
		larger := total + MiB + random.Int64N(total)
		for property, holds := range map[string]bool{
			"every part is positive, as the kubelet demands":   r.Skerry > 0 && r.Host > 0 && r.Eviction > 0,
			"pods may request a fifth":                         forPods >= total/5,
			"from 4 GiB, pods may request four fifths":         total < 4<<30 || forPods >= total/5*4,
			"at most 1.5 GiB is held back":                     total-forPods <= 1536*MiB,
			"from 768 MiB, Skerry has what it needs":           total < 768*MiB || r.Skerry >= needed(server),
			"what is protected is reserved":                    total < smallest[server] || r.Skerry >= Protected(server),
			"a larger machine has more for pods":               allocatable(larger, server) > forPods,
			"a larger machine has no less for Skerry":          ReserveOf(larger, server).Skerry >= r.Skerry,
			"an agent has no less for pods than a server does": allocatable(total, false) >= allocatable(total, true)-1<<10,
		} {
			if !holds {
				t.Fatalf("%d bytes, server %v: %+v breaks: %s", total, server, r, property)
			}
		}
	}
}

func TestSmallMachinesFitAnApp(t *testing.T) {
	if agent, server := allocatable(smallest[false], false), allocatable(smallest[true], true); agent < 64*MiB || server < 96*MiB {
		t.Errorf("pods get %d MiB on an agent, and %d on a server", agent/MiB, server/MiB)
	}
}
