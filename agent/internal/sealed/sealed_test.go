package sealed

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"testing"
)

func written(t testing.TB, blob []byte) (data, key []byte) {
	dir := Dir(t.TempDir())
	if _, err := dir.Write(blob); err != nil {
		t.Fatal(err)
	}
	if got, err := dir.Read(); err != nil || !bytes.Equal(got, blob) {
		t.Fatalf("read back %d bytes: %v", len(got), err)
	}
	data, _ = os.ReadFile(dir.File())
	key, _ = os.ReadFile(dir.keyFile())
	return data, key
}

func TestAnyDamageIsNoticed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	data, key := written(t, []byte("hunter2"))
	if bytes.Contains(data, []byte("hunter2")) {
		t.Error("the content is readable")
	}
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 1 << random.IntN(8)
		_, errFlipped := open(flipped, key)
		if _, errCut := open(data[:i], key); errFlipped == nil || errCut == nil {
			t.Fatalf("damage at byte %d gave %v and %v", i, errFlipped, errCut)
		}
	}
	if _, err := open([]byte("skerry-cache 2\nanything"), key); !errors.Is(err, ErrNewer) {
		t.Errorf("a newer file gave %v", err)
	}
}

func FuzzOpen(f *testing.F) {
	data, key := written(f, []byte("blob"))
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		if blob, err := open(data, key); err == nil && string(blob) != "blob" {
			t.Errorf("got %q", blob)
		}
	})
}
