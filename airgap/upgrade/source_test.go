package upgrade

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"skerry/internal/release"
	"skerry/internal/signing"
)

func TestSources(t *testing.T) {
	dir, binary, name := t.TempDir(), stamped(t, "v2.0.0"), release.FileName("arm64")
	compress := exec.Command("xz", "-0")
	compress.Stdin = bytes.NewReader(binary)
	packed, err := compress.Output()
	must(t, err)
	signer, err := signing.NewSigner()
	must(t, err)
	sums := fmt.Sprintf("%x  %s\n%x *%s.xz\n", sha256.Sum256(binary), name, sha256.Sum256(packed), name)
	signature, err := signer.Sign([]byte(sums))
	must(t, err)
	for file, data := range map[string][]byte{
		name + ".xz": packed, "renamed": binary, "altered": append(binary[:len(binary):len(binary)], 0),
		release.SumsFile: []byte("\ufeff" + strings.ReplaceAll(sums, "\n", "\r\n")), release.SignatureFile: signature,
	} {
		must(t, os.WriteFile(filepath.Join(dir, file), data, 0o600))
	}
	web := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer web.Close()

	fetch := func(where, sum, arch string) error {
		to := filepath.Join(t.TempDir(), "next")
		source, err := OpenSource(t.Context(), where, sum, signing.Keys{signer.Public()})
		if err == nil {
			_, err = source.Fetch(t.Context(), arch, to)
		}
		left, _ := os.ReadDir(filepath.Dir(to))
		if got, _ := os.ReadFile(to); err == nil && (!bytes.Equal(got, binary) || len(left) != 1) || err != nil && len(left) > 0 {
			t.Errorf("%s: ended with %v, and left %v", where, err, left)
		}
		return err
	}
	must(t, fetch(dir, "", "arm64"))
	must(t, fetch(web.URL, "", "arm64"))
	must(t, fetch(dir+"/renamed", "", "arm64"))
	must(t, fetch(web.URL+"/renamed", fmt.Sprintf(" %X\n", sha256.Sum256(binary)), "arm64"))
	if err := fetch(dir, "", "armv7"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an architecture that is missing: %v", err)
	}
	if err := fetch(dir+"/altered", "", "arm64"); err == nil {
		t.Error("an altered binary was taken")
	}
	if err := fetch(strings.Replace(web.URL, "//", "//me:secret@", 1)+"/elsewhere", "", "arm64"); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("a wrong address: %v", err)
	}
}

func FuzzParseSums(f *testing.F) {
	f.Add(strings.Repeat("a", 64) + "  skerry-linux-arm64\r\n\n x")
	f.Fuzz(func(t *testing.T, text string) {
		for name, sum := range parseSums(text) {
			if sum.Validate() != nil || !strings.Contains(text, name) || !strings.Contains(text, sum.Encoded()) {
				t.Fatalf("%q: %q", name, sum)
			}
		}
	})
}
