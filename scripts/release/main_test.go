package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestOpenSSLAcceptsTheSignature(t *testing.T) {
	t.Chdir(t.TempDir())
	into := func(file string, args ...string) []byte {
		out, err := run(args)
		if err == nil {
			err = os.WriteFile(file, out, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	into("key", "keygen")
	into("other", "keygen")
	into("public", "public", "key")
	if !bytes.Equal(into("signature", "sign", "key", "public"), into("again", "sign", "key", "public")) {
		t.Error("two signatures of one file differ")
	}
	for file, want := range map[string]string{"public": "Verified OK", "other": "Verification failure"} {
		out, err := exec.Command("openssl", "dgst", "-sha256", "-verify", "public", "-signature", "signature", file).CombinedOutput()
		if !strings.Contains(strings.ToLower(string(out)), strings.ToLower(want)) {
			t.Errorf("%s: got %q, %v; want %q", file, out, err, want)
		}
	}
}

func TestBillAccountsForEveryFile(t *testing.T) {
	b := bill{components: map[string]component{}, parts: map[string][]string{}}
	self, _ := os.Executable()
	for name, path := range map[string]string{"root": self, "pause": "main.go"} {
		if err := b.addFile(name, path); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := b.render("root", "v1.2.3"); err == nil || !strings.Contains(err.Error(), "pause") {
		t.Errorf("a file of unknown origin gave %v", err)
	}
	for file, address := range map[string]string{"absent": "pkg:deb/debian/a@1", "pause": "pkg:deb/debian/a@"} {
		if b.addLibrary(file, address) == nil {
			t.Errorf("%s=%s was taken", file, address)
		}
	}
	if err := b.addLibrary("pause", "pkg:deb/debian/libc6-dev@1:2.36+u1"); err != nil {
		t.Fatal(err)
	}
	text, err := b.render("root", "v1.2.3")
	if err != nil {
		t.Fatal(err)
	}
	var doc document
	if err := json.Unmarshal(text, &doc); err != nil {
		t.Fatal(err)
	}
	toolchain := strings.Fields(strings.TrimPrefix(runtime.Version(), "go"))[0]
	for i, want := range []string{"pkg:deb/debian/libc6-dev@1%3A2.36%2Bu1", "pkg:golang/stdlib@" + toolchain} {
		if !slices.Contains(doc.Dependencies[i].DependsOn, want) {
			t.Errorf("%v lacks %s", doc.Dependencies[i], want)
		}
	}
}

func TestSettingsStayText(t *testing.T) {
	for setting, valid := range map[string]bool{
		"SKERRY_VERSION=v1.2.3-rc.1":                        true,
		"SKERRY_VERSION=1.2.3":                              false,
		"SKERRY_VERSION=v1.2.3\nv1.2.4":                     false,
		"SKERRY_DOWNLOAD_URL=https://example.com/a/b/":      true,
		"SKERRY_DOWNLOAD_URL=http://[2001:db8::1]:8080":     true,
		"SKERRY_DOWNLOAD_URL=example.com":                   false,
		"SKERRY_DOWNLOAD_URL=https://example.com/it's":      false,
		"SKERRY_DOWNLOAD_URL=https://example.com/a&b":       false,
		"SKERRY_DOWNLOAD_URL=https://me:secret@example.com": false,
		"SOURCE_DATE_EPOCH=yesterday":                       false,
	} {
		shell := exec.Command("sh", filepath.Join("..", "stamps.sh"))
		shell.Env = append(os.Environ(), setting)
		out, err := shell.CombinedOutput()
		name, _, _ := strings.Cut(setting, "=")
		if valid != (err == nil) || valid == bytes.Contains(out, []byte(name)) || bytes.Contains(out, []byte("secret")) {
			t.Errorf("%q: got %q, %v", setting, out, err)
		}
	}
}
