package drowse

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestDrowsesOnlyAfterAQuietSpell(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const usual = time.Microsecond
	current := usual
	s := state{usual: usual, setSlack: func(d time.Duration) {
		if d == current {
			t.Fatalf("the slack was set to %v again", d)
		}
		current = d
	}}
	var allocated uint64
	for i, quietFor := 0, 0; i < 10000; i++ {
		switch random.IntN(20) {
		case 0:
			allocated, quietFor = allocated+quietBytes, 0
			s.observe(allocated)
		case 1:
			quietFor = 0
			s.wake()
		default:
			allocated, quietFor = allocated+random.Uint64N(quietBytes), quietFor+1
			s.observe(allocated)
		}
		if drowses := current == slack; drowses != (quietFor >= quietPeriods) {
			t.Fatalf("after %d quiet periods, the slack is %v", quietFor, current)
		}
	}
}
