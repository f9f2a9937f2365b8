package snapshot

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"
)

func TestNames(t *testing.T) {
	for name, want := range map[string]string{
		"on-demand-a.b-1800000000": "on-demand-a.b", "a-1-0000000005.zst": "a-1",
		"a-180000000": "", "a-1800000000.zip": "", "a-+800000000": "", "-1800000000": "", "1800000000": "", "": "",
		".a-1800000000": "", "b/a-1800000000": "", "a-99999999999999999999": "",
	} {
		if series, _, ours := parseName(name); series != want || ours != (want != "") {
			t.Errorf("%q is of the series %q (%t), want %q", name, series, ours, want)
		}
	}
}

func fileNames(t *testing.T, f Folder) (names []string) {
	entries, err := os.ReadDir(string(f))
	must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// The clock jumps both ways, and one series' name is the start of another's.
func TestPruneKeepsWhatWasSavedLast(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	f := Folder(t.TempDir())
	must(t, os.WriteFile(f.path("a-b-notes"), nil, 0o600))
	saved := map[string][]Info{}
	for range 80 {
		series := []string{"a-b", "a-b-1", "a-b-1800000000"}[random.IntN(3)]
		now := time.Unix([]int64{0, 1_800_000_000}[random.IntN(2)]+random.Int64N(5), 0)
		info, err := f.add(t.Context(), "b", series, now, random.IntN(2) == 0, random.IntN(2) == 0, func(io.Writer) error { return nil })
		must(t, err)
		saved[series] = append(saved[series], info)
		keep := random.IntN(6)
		_, err = Prune(t.Context(), f, series, keep)
		must(t, err)
		if keep > 0 {
			saved[series] = saved[series][max(0, len(saved[series])-keep):]
		}

		want := []string{"a-b-notes"}
		for _, list := range saved {
			for _, info := range list {
				if want = append(want, info.Name); info.AwaitsUpload {
					want = append(want, "."+info.Name+".upload")
				}
			}
		}
		if slices.Sort(want); !slices.Equal(fileNames(t, f), want) {
			t.Fatalf("the folder has %q, want %q", fileNames(t, f), want)
		}
	}
}

func TestAFailedSaveLeavesNothing(t *testing.T) {
	f := Folder(t.TempDir())
	_, err := f.add(t.Context(), "b", "a-b", time.Now(), false, true, func(w io.Writer) error {
		_, _ = w.Write([]byte("half"))
		return io.ErrUnexpectedEOF
	})
	if left := fileNames(t, f); err == nil || len(left) > 0 {
		t.Errorf("got %v, and the files %q", err, left)
	}
}

func TestServersCanShareAFolder(t *testing.T) {
	f := Folder(t.TempDir())
	first, err := f.add(t.Context(), "b", "a-b", time.Now(), false, false, func(w io.Writer) error {
		if _, err := w.Write([]byte("first")); err != nil {
			return err
		}
		_, err := f.add(t.Context(), "c", "a-c", time.Now(), false, false, func(io.Writer) error { return nil })
		return err
	})
	if names := fileNames(t, f); err != nil || first.SizeBytes != 5 || len(names) != 2 {
		t.Errorf("got %+v, %v and the files %q", first, err, names)
	}
}

func TestOnlyThisNodesLeftoversAreReclaimed(t *testing.T) {
	f := Folder(t.TempDir())
	kept := []string{"..big-b.draft.new", ".a-b-1700000000.upload", ".a-big-b-1700000001.upload", ".big-b.draft", "a-b-1700000000", "b.draft"}
	for _, name := range append([]string{"..b.draft.new", ".b.draft", ".a-b-1700000001.upload", "..b.mark.new"}, kept...) {
		if err := os.WriteFile(f.path(name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	must(t, errors.Join(f.mark("b", "a-b-1700000000"), f.mark("b", "a-b-1700000001"), f.mark("big-b", "a-big-b-1700000001")))
	must(t, os.WriteFile(f.draft("b", markerDraftSuffix), nil, 0o600))
	if f.reclaim("b"); !slices.Equal(fileNames(t, f), kept) {
		t.Errorf("the folder has %q, want %q", fileNames(t, f), kept)
	}
}
