package signing

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func newSigner(t testing.TB) *Signer {
	s, err := NewSigner()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func write(t *testing.T, dir string, files map[string]string) {
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSignaturesRepeatAndOpenSSLChecksThem(t *testing.T) {
	dir, s := t.TempDir(), newSigner(t)
	signature, _ := s.Sign([]byte("text"))
	write(t, dir, map[string]string{"key": string(s.PEM()), "pub": string(s.Public().PEM()), "text": "text", "sig": string(signature)})
	loaded, err := LoadSigner(filepath.Join(dir, "key"))
	if err != nil {
		t.Fatal(err)
	}
	if again, _ := loaded.Sign([]byte("text")); !bytes.Equal(again, signature) {
		t.Error("the same key and text gave another signature")
	}
	openssl := exec.Command("openssl", "dgst", "-sha256", "-verify", "pub", "-signature", "sig", "text")
	openssl.Dir = dir
	if out, err := openssl.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
	_, altered := Keys{s.Public()}.Verify([]byte("test"), signature)
	_, stranger := Keys{newSigner(t).Public()}.Verify([]byte("text"), signature)
	if !errors.Is(altered, ErrUntrusted) || !errors.Is(stranger, ErrUntrusted) {
		t.Errorf("an altered text gives %v, and a stranger's key %v", altered, stranger)
	}
}

func TestInFolder(t *testing.T) {
	dir, s := t.TempDir(), newSigner(t)
	key := string(s.Public().PEM())
	write(t, dir, map[string]string{
		"windows.pub": "\ufeff" + strings.ReplaceAll(key, "\n", " \r\n"), "pasted": "Our key:\n  " + strings.ReplaceAll(key, "\n", "\n  "), "two.pem": key + key,
		"old.pub~": key, ".swap": key, "secret": string(s.PEM()), "empty": "",
	})
	keys, problems := InFolder(dir)
	if len(keys) != 4 || problems == nil || !strings.Contains(problems.Error(), "secret is a private key") || !strings.Contains(problems.Error(), "empty holds no") {
		t.Fatalf("got %d keys, and %v", len(keys), problems)
	}
}

func FuzzParseKeys(f *testing.F) {
	f.Add(newSigner(f).Public().PEM())
	f.Fuzz(func(t *testing.T, text []byte) {
		keys, _ := ParseKeys("", text)
		for _, key := range keys {
			if again, err := ParseKeys("", key.PEM()); err != nil || again[0].ID() != key.ID() {
				t.Fatal(err)
			}
		}
	})
}
