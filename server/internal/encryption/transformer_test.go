package encryption

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"

	"skerry/server/internal/keyring"
)

var about = value.DefaultContext("/registry/secrets/default/one")

func with(keys keyring.Secrets) Transformer {
	return Transformer{Keys: func() keyring.Secrets { return keys }, Next: identity.NewEncryptCheckTransformer()}
}

func store(t testing.TB, keys keyring.Secrets, plain []byte) []byte {
	stored, err := with(keys).TransformToStorage(t.Context(), plain, about)
	if err != nil || bytes.Contains(stored, plain) != (keys.Active.Provider == None) {
		t.Fatalf("%s stores %q: %v", keys.Active.Provider, stored, err)
	}
	return stored
}

func TestServersOneStageApartReadEachOther(t *testing.T) {
	random, providers := rand.New(rand.NewPCG(1, 2)), []string{"aescbc", "secretbox", None}
	done := keyring.Secrets{Active: NewKey("aescbc", time.Now())}
	for range 100 {
		old, next := done.Active, NewKey(providers[random.IntN(len(providers))], time.Now())
		stages := []keyring.Secrets{done, {Active: old, Other: next}, {Active: next, Other: old}}
		plain := keyring.Random(16 + random.IntN(100))
		for w, writer := range stages {
			// What was written at any earlier stage may still be stored.
			for _, reader := range stages[max(0, w-1):] {
				got, stale, err := with(reader).TransformFromStorage(t.Context(), store(t, writer, plain), about)
				wantStale := reader.Active.Name != writer.Active.Name && (encrypts(old) || encrypts(next))
				if err != nil || !bytes.Equal(got, plain) || stale != wantStale {
					t.Fatalf("from %s to %s, what stage %d wrote reads with stale=%t: %v", old.Provider, next.Provider, w, stale, err)
				}
			}
		}
		if encrypts(done.Other) {
			if _, _, err := with(stages[1]).TransformFromStorage(t.Context(), store(t, keyring.Secrets{Active: done.Other}, plain), about); err == nil {
				t.Fatal("a dropped key's Secret was read, or passed on as it is")
			}
		}
		done = stages[2]
	}
}

func FuzzDamagedSecret(f *testing.F) {
	keys := keyring.Secrets{Active: NewKey("aescbc", time.Now()), Other: NewKey("secretbox", time.Now())}
	for size := range 50 {
		f.Add(make([]byte, size))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		// CBC cannot tell damage, but must not panic at it.
		_, _, _ = with(keys).TransformFromStorage(t.Context(), append(prefix(keys.Active), body...), about)
		if _, _, err := with(keys).TransformFromStorage(t.Context(), append(prefix(keys.Other), body...), about); err == nil {
			t.Error("secretbox opened what it did not seal")
		}
	})
}
