package disk

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

const mib = 1 << 20

func TestOnlyWhatTheFiguresLeaveOpenIsProbed(t *testing.T) {
	for name, c := range map[string]struct {
		space
		takes, probed bool
	}{
		"room for all":  {space{size: 1000 * mib, free: 104 * mib, freeForRoot: 154 * mib}, true, false},
		"room for root": {space{size: 1000 * mib, free: 54 * mib, freeForRoot: 104 * mib}, true, true},
		"room for none": {space{size: 1000 * mib, free: 53 * mib, freeForRoot: 103 * mib}, false, false},
		"no figures":    {space{}, true, true},
	} {
		probed := false
		if takes := c.space.takes(100*mib, func() bool { probed = true; return true }); takes != c.takes || probed != c.probed {
			t.Errorf("%s: takes %v, probed %v", name, takes, probed)
		}
		if c.probed && c.space.takes(100*mib, func() bool { return false }) {
			t.Errorf("%s: the probe's refusal was ignored", name)
		}
	}
}

// meddler acts each time that the walk asks whether to go on.
type meddler struct {
	context.Context
	act func()
}

func (m meddler) Err() error {
	m.act()
	return nil
}

func TestUsagePassesOverWhatVanishesAndCountsLinksOnce(t *testing.T) {
	dir, data := t.TempDir(), make([]byte, mib)
	in := func(name string) string { return filepath.Join(dir, name) }
	_, _ = rand.Read(data) // it never fails
	if err := errors.Join(os.WriteFile(in("a"), nil, 0o600), os.WriteFile(in("b"), nil, 0o600), os.Mkdir(in("c"), 0o700),
		os.WriteFile(in("d"), data, 0o600), os.Link(in("d"), in("e"))); err != nil {
		t.Fatal(err)
	}
	steps := 0
	ctx := meddler{t.Context(), func() {
		if steps++; steps == 2 { // the folder has been listed
			if err := errors.Join(os.Remove(in("b")), os.Remove(in("c"))); err != nil {
				t.Error(err)
			}
		}
	}}
	if got := Usage(ctx, dir, in("missing")); got < mib || got >= 2*mib {
		t.Errorf("got %d bytes", got)
	}
}
