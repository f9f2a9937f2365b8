package gctune

import (
	"math/rand/v2"
	"testing"

	"skerry/internal/memory"
)

func TestCollectsOnlyWhenQuietAndBoundsGarbage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const live = 60 * memory.MiB
	var p policy
	var allocated, garbage uint64
	for range 10000 {
		grown, busy := random.Uint64N(quietBytes/8), random.IntN(50) == 0
		if busy {
			grown += live
		}
		allocated, garbage = allocated+grown, garbage+grown
		due := p.due(allocated, live)
		if due {
			garbage = 0
		}
		if busy && due || !busy && garbage > live/10 {
			t.Fatalf("busy=%v: collected=%v, leaving %d bytes of garbage", busy, due, garbage)
		}
	}
}

func TestAProcessThatAllocatesNothingIsLeftAloneOnceSettled(t *testing.T) {
	var p policy
	var last int
	for i := range 100 {
		if p.due(100*memory.MiB, 60*memory.MiB) {
			last = i
		}
	}
	if last < settlePeriods/2 || last > settlePeriods {
		t.Errorf("the last collection came in period %d, want one late among the first %d", last, settlePeriods)
	}
}

func TestOnlyALastingLoadAfterTheStartLoosens(t *testing.T) {
	const live = 60 * memory.MiB
	var p policy
	var allocated uint64
	for i, step := range []struct {
		periods, percent int
		each             uint64
	}{
		{20, tightPercent, live}, // a slow start
		{1, tightPercent, 0},
		{lastingPeriods - 1, tightPercent, live},
		{1, loosePercent, live},
		{1, tightPercent, live / 3}, // many idle pods
	} {
		for range step.periods {
			allocated += step.each
			p.due(allocated, live)
		}
		if p.percent() != step.percent {
			t.Errorf("step %d: GOGC is %d, not %d", i, p.percent(), step.percent)
		}
	}
}
