package boltcheck

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
)

func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] != Command {
		m.Run()
	} else if Child(context.Background()) != nil {
		os.Exit(1)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestDamageToAnyPageInUseIsFound(t *testing.T) {
	const page = 4096
	for _, noFreelist := range []bool{false, true} { // containerd has both kinds
		good, bad := filepath.Join(t.TempDir(), "good"), filepath.Join(t.TempDir(), "bad")
		db, err := bbolt.Open(good, 0o600, &bbolt.Options{NoSync: true, NoFreelistSync: noFreelist, PageSize: page})
		must(t, err)
		must(t, db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucket([]byte("things"))
			for i := 0; i < 100 && err == nil; i++ {
				err = bucket.Put(fmt.Append(nil, i), make([]byte, 100))
			}
			return err
		}))
		expect := func(what, want string, files ...string) {
			t.Helper()
			if got, err := Damaged(t.Context(), files...); got != want || err != nil {
				t.Errorf("%s: got %q and %v, want %q", what, got, err, want)
			}
		}
		expect("a file that is in use or missing", "", good, bad)
		var used int
		must(t, errors.Join(db.View(func(tx *bbolt.Tx) error { used = int(tx.Size()); return nil }), db.Close()))
		expect("a good file", "", good)

		whole, err := os.ReadFile(good)
		must(t, err)
		variants := map[string][]byte{"empty": nil, "cut": whole[:used-page], "zeroed": make([]byte, used)}
		for at := 4 * page; at < used; at += page { // the first transaction has freed the pages before
			for _, header := range []int{0, 16} {
				scrambled := slices.Clone(whole)
				_, _ = rand.NewChaCha8([32]byte{byte(at / page)}).Read(scrambled[at+header : at+page])
				variants[fmt.Sprint("scrambled from ", at+header)] = scrambled
			}
		}
		for what, content := range variants {
			must(t, os.WriteFile(bad, content, 0o600))
			expect(what, bad, good, bad)
		}
	}
}
