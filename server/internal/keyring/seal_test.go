package keyring

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"skerry/internal/supervise"
	"skerry/internal/token"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newServerKey(t testing.TB) ServerKey {
	return must(EnsureServerKey(filepath.Join(t.TempDir(), "key")))
}

func newRing(password string) *Ring {
	return &Ring{
		Version: version, Token: password, CAs: map[string]CA{"ca": {Cert: "certificate", Key: "the key of a CA"}}, GossipKey: Random(32),
		Secrets: Secrets{Active: Key{Name: "one", Provider: "aescbc", Secret: Random(32)}},
	}
}

func open(text []byte, key ServerKey, passwords ...string) (*Ring, error) {
	sealed, err := ParseSealed(text)
	if err != nil {
		return nil, err
	}
	return sealed.Open(key, passwords...)
}

func TestOnlyTheTokenAndListedServersOpenARing(t *testing.T) {
	r, first, second := newRing(token.NewPassword()), newServerKey(t), newServerKey(t)
	text := must(Seal(r, [][]byte{first.Public(), second.Public()}))
	for _, got := range []*Ring{must(open(text, first)), must(open(text, second, "wrong")), must(open(text, ServerKey{}, "wrong", r.Token))} {
		if !reflect.DeepEqual(got, r) {
			t.Errorf("got %+v, want %+v", got, r)
		}
	}
	if _, err := open(text, newServerKey(t), "", token.NewPassword(), r.Token[1:]); !errors.Is(err, ErrLocked) {
		t.Errorf("a stranger got %v", err)
	}
	if box := must(ParseSealed(text)).Box; bytes.Contains(append(box, text...), []byte(r.Token)) {
		t.Error("the token is in plain")
	}
}

func TestAChosenTokenIsStretched(t *testing.T) {
	if sealed := must(ParseSealed(must(Seal(newRing("chosen"), nil)))); sealed.Rounds != slowRounds || must(sealed.Open(ServerKey{}, "chosen")).Token != "chosen" {
		t.Errorf("it has %d rounds, or opens as another ring", sealed.Rounds)
	}
}

func TestTamperingNeverGivesAnotherRing(t *testing.T) {
	r, key, random := newRing(token.NewPassword()), newServerKey(t), rand.New(rand.NewPCG(1, 2))
	text, refused := must(Seal(r, [][]byte{key.Public()})), 0
	for range 1000 {
		changed := bytes.Clone(text)
		changed[random.IntN(len(changed))] ^= 1 << random.IntN(8)
		if got, err := open(changed, []ServerKey{key, {}}[random.IntN(2)], r.Token); err != nil {
			refused++
		} else if !reflect.DeepEqual(got, r) {
			t.Fatalf("%s opens as %+v", changed, got)
		}
	}
	if refused < 500 {
		t.Errorf("only %d changes were refused", refused)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	for _, text := range []string{`{"version": 2}`, `{"cas": "of another shape", "rounds": [], "version": 2}`} {
		file := filepath.Join(t.TempDir(), "keys.json")
		must(0, os.WriteFile(file, []byte(text), 0o600))
		_, errSealed := ParseSealed([]byte(text))
		if _, err := File(file).Read(); !errors.Is(err, supervise.ErrBadSettings) || !errors.Is(errSealed, supervise.ErrBadSettings) {
			t.Errorf("%s gave %v as a file, and %v as a sealed ring", text, err, errSealed)
		}
	}
}

func FuzzOpen(f *testing.F) {
	r, key := newRing(token.NewPassword()), newServerKey(f)
	f.Add(must(Seal(r, [][]byte{key.Public()})))
	f.Add([]byte(`{"edition": "e", "rounds": 1, "byToken": "", "byServer": ["", "AA=="]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var cost Sealed
		if _ = json.Unmarshal(text, &cost); cost.Rounds > 100 && cost.Rounds <= 10*slowRounds {
			return // it would only be slow
		}
		if got, err := open(text, key, r.Token); err == nil && !reflect.DeepEqual(got, r) {
			t.Errorf("it opens as %+v", got)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(newRing("password").encode())
	f.Fuzz(func(t *testing.T, text []byte) {
		if r, err := parse(text); err == nil && !bytes.Equal(r.Clone().encode(), r.encode()) {
			t.Errorf("a copy of %s differs", r.encode())
		}
	})
}
