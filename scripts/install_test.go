package scripts

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// machine is a folder of stand-ins: the script sees only a few real programs, a
// uname and an id of the test's choosing, and a release whose binaries only say
// how they were called. Nothing is installed.
type machine struct{ dir, shell string }

func newMachine(t *testing.T, uname string, bits byte) machine {
	t.Helper()
	m := machine{dir: t.TempDir()}
	for _, name := range strings.Fields("sh true cat sed tr cut cp rm mkdir mktemp chmod dirname sha256sum xz") {
		if path, err := exec.LookPath(name); err == nil {
			m.write(t, "path/"+name, "#!/bin/sh\nexec "+path+` "$@"`)
		}
	}
	m.write(t, "path/id", "#!/bin/sh\necho 0")
	m.write(t, "path/chown", "#!/bin/sh")
	m.write(t, "path/od", fmt.Sprintf("#!/bin/sh\necho '  %d'", bits/32))
	m.write(t, "path/uname", "#!/bin/sh\n[ $1 = -s ] && echo Linux || echo "+uname)
	var sums string
	for _, arch := range []string{"amd64", "arm64", "armv7"} {
		binary := "#!/bin/sh\necho skerry v1.2.3 " + arch + ` "$@"`
		m.write(t, "release/skerry-linux-"+arch, binary)
		sums += fmt.Sprintf("%x  skerry-linux-%s\r\n", sha256.Sum256([]byte(binary)), arch)
	}
	m.write(t, "release/SHA256SUMS", sums)
	return m
}

func (m machine) write(t *testing.T, name, text string) {
	t.Helper()
	path := filepath.Join(m.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
}

func (m machine) run(script string, env ...string) (string, error) {
	cmd := exec.Command(cmp.Or(m.shell, "/bin/sh"), "-s", "-", "agent")
	cmd.Env = append([]string{"PATH=" + m.dir + "/path", "INSTALL_K3S_BIN_DIR=" + m.dir + "/bin", "INSTALL_K3S_URL=" + m.dir + "/release"}, env...)
	cmd.Stdin = strings.NewReader(script)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestScriptChoosesAndRefuses(t *testing.T) {
	withKey := strings.Replace(Install, "RELEASE_KEY=''", "RELEASE_KEY='AAAA'", 1)
	for _, c := range []struct {
		uname       string
		bits        byte
		script, env string
		want        string
		installs    bool
	}{
		{"x86_64", 64, Install, "", "amd64 service install agent", true},
		{"x86_64", 32, Install, "", "amd64 service", true},
		{"aarch64", 64, Install, "", "arm64 service", true},
		{"aarch64", 32, Install, "", "armv7 service", true},
		{"armv8l", 32, Install, "", "armv7 service", true},
		{"armv7l", 32, Install, "", "armv7 service", true},
		{"armv6l", 32, Install, "", "ARMv6", false},
		{"riscv64", 64, Install, "", "not built for riscv64", false},
		{"x86_64", 64, Install, "", "no release key", true},
		{"x86_64", 64, withKey, "", "needs openssl", false},
		{"x86_64", 64, withKey, "INSTALL_SKERRY_SKIP_SIGNATURE=true", "but not the signature", true},
		{"x86_64", 64, Install, "INSTALL_K3S_VERSION=1.2.3", "amd64 service", true},
		{"x86_64", 64, Install, "INSTALL_K3S_VERSION=v1.2.4", "not v1.2.4", false},
		{"x86_64", 64, Install, "INSTALL_K3S_VERSION=v1.33.1+k3s1", "a release of k3s", false},
		{"x86_64", 64, Install, "INSTALL_K3S_CHANNEL=testing", "no channel testing", false},
		{"x86_64", 64, Install, "INSTALL_K3S_COMMIT=abc", "not published", false},
		{"x86_64", 64, Install, "INSTALL_K3S_SKIP_DOWNLOAD=true", "no program at", false},
		{"x86_64", 64, Install, "INSTALL_K3S_SKIP_DOWNLOAD=maybe", "neither true nor false", false},
		{"x86_64", 64, Install, "INSTALL_K3S_URL=", "does not know where releases are", false},
		{"x86_64", 64, Install, "INSTALL_SKERRY_URL=/missing", "cannot fetch /missing", false},
	} {
		m := newMachine(t, c.uname, c.bits)
		out, err := m.run(c.script, strings.Fields(c.env)...)
		if !strings.Contains(out, c.want) || (err == nil) != c.installs || strings.Contains(out, "service install") != c.installs {
			t.Errorf("%s, %d bits, %s: want %q, got %v:\n%s", c.uname, c.bits, c.env, c.want, err, out)
		}
		if left, _ := os.ReadDir(m.dir + "/bin"); len(left) > 0 {
			t.Errorf("%s, %s: %s is left", c.uname, c.env, left[0].Name())
		}
	}
}

func TestScriptHandsItsVariablesThroughSudo(t *testing.T) {
	const token = "a  'b' \"c\" $HOME `id` \\n\nd"
	m := newMachine(t, "x86_64", 64)
	m.write(t, "path/id", "#!/bin/sh\necho 1000")
	m.write(t, "path/sudo", "#!/bin/sh\necho \"$@\" >>"+m.dir+"/log\nexec /usr/bin/env -i PATH=\"$PATH\" \"$@\"")
	m.write(t, "bin/skerry", "#!/bin/sh\nprintf '<%s>' \"$K3S_TOKEN\" \"$@\"")
	for _, m.shell = range []string{"/bin/sh", "bash"} {
		out, err := m.run(Install, "K3S_TOKEN="+token, "INSTALL_K3S_SKIP_DOWNLOAD=true")
		if err != nil || !strings.Contains(out, "<"+token+"><service><install><agent>") {
			t.Errorf("%s: %v:\n%s", m.shell, err, out)
		}
	}
	if log, err := os.ReadFile(m.dir + "/log"); err != nil || strings.Contains(string(log), "'b'") {
		t.Errorf("sudo was given %s, %v", log, err)
	}
}

func TestScriptUnpacksACompressedBinary(t *testing.T) {
	m := newMachine(t, "x86_64", 64)
	pack := exec.Command("sh", "-c", "xz skerry-linux-amd64 && sha256sum *.xz >>SHA256SUMS")
	pack.Dir = m.dir + "/release"
	if out, err := pack.CombinedOutput(); err != nil {
		t.Skipf("this test needs xz: %v %s", err, out)
	}
	if out, err := m.run(Install); err != nil || !strings.Contains(out, "amd64 service install") {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestScriptRefusesALargeListOfChecksums(t *testing.T) {
	curl, err := exec.LookPath("curl")
	if err != nil {
		t.Skip("this test needs curl")
	}
	m := newMachine(t, "x86_64", 64)
	m.write(t, "path/curl", "#!/bin/sh\nexec "+curl+` "$@"`)
	server := httptest.NewServer(http.FileServer(http.Dir(m.dir + "/release")))
	defer server.Close()
	if out, err := m.run(Install, "INSTALL_SKERRY_URL="+server.URL); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	m.write(t, "release/SHA256SUMS", strings.Repeat("\n", 1<<20+1))
	if out, err := m.run(Install, "INSTALL_SKERRY_URL="+server.URL); err == nil || !strings.Contains(out, "cannot fetch") {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestScriptCutShortDoesNothing(t *testing.T) {
	m := newMachine(t, "x86_64", 64)
	whole := len(strings.TrimSpace(Install))
	for cut := range whole {
		if Install[cut] != '\n' && cut < whole-20 {
			continue
		}
		out, _ := m.run(Install[:cut])
		if _, err := os.Stat(m.dir + "/bin"); err == nil {
			t.Fatalf("cut after %d bytes, it began to install:\n%s", cut, out)
		}
	}
	if out, _ := m.run(Install); !strings.Contains(out, "service install") {
		t.Fatalf("whole, it does nothing either:\n%s", out)
	}
}
