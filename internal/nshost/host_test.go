package nshost

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("making namespaces needs root")
	}
}

func boot(t *testing.T, opts Options) *Host {
	t.Helper()
	needRoot(t)
	opts.Dir = filepath.Join(t.TempDir(), "odd, name:here")
	if opts.Name == "" {
		opts.Name = "one"
	}
	h, err := Create(opts)
	must(t, err)
	t.Cleanup(func() { must(t, h.Remove()) })
	must(t, h.Boot())
	return h
}

func sh(t *testing.T, h *Host, script string) string {
	t.Helper()
	out, err := h.Command(t.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func expect(t *testing.T, h *Host, script, want string) {
	t.Helper()
	if got := sh(t, h, script); got != want {
		t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

func TestHostHasItsOwnView(t *testing.T) {
	h := boot(t, Options{})
	expect(t, h, "uname -n; cat /etc/hostname /etc/resolv.conf", "one\none")
	expect(t, h, "cat /etc/machine-id", h.MachineID)
	expect(t, h, "ls /sys/class/net/*/ifindex | grep -c -e /lo/ -e /eth", "1")
	expect(t, h, "cut -d: -f3 /proc/self/cgroup | sort -u", "/init")
	expect(t, h, "ls /var/lib /tmp/ | grep -v : | xargs; ls /run", "nshost")
	expect(t, h, "grep -vc shared: /proc/self/mountinfo || true", "0")
}

func TestWritesStayInTheHost(t *testing.T) {
	shared := t.TempDir()
	must(t, os.WriteFile(shared+"/file", []byte("seen"), 0o644))
	h := boot(t, Options{Share: []string{shared}})
	name := "nshost-" + h.MachineID
	for _, dir := range []string{"/", "/etc", "/usr/bin", "/var/lib", "/var/log", "/tmp", "/run", "/dev/shm"} {
		file := filepath.Join(dir, name)
		sh(t, h, "echo x >"+file)
		if _, err := os.Stat(h.Path(file)); err != nil {
			t.Error(err)
		}
		if os.Remove(file) == nil {
			t.Errorf("%s reached the machine", file)
		}
	}
	expect(t, h, "cat "+shared+"/file", "seen")
	expect(t, h, "for f in "+shared+" /home /proc/sys/vm/swappiness; do test ! -w $f; done; echo $?", "0")
	expect(t, h, "for f in "+strings.Join(fakeSysctls, " ")+"; do stat -fc %T /proc/sys/$f; done | sort -u", "tmpfs")
	expect(t, h, "echo 77 >/proc/sys/net/ipv4/ip_default_ttl; cat /proc/sys/net/ipv4/ip_default_ttl", "77")

	must(t, h.Stop())
	must(t, h.Boot())
	expect(t, h, fmt.Sprintf("cat /etc/%[1]s /var/lib/%[1]s; test ! -e /run/%[1]s", name), "x\nx")
}

func TestSignalsReachTheProgram(t *testing.T) {
	h := boot(t, Options{})
	cmd := h.Command(t.Context(), "sh", "-c", "trap 'exit 42' TERM; echo; while :; do sleep 0.05; done")
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = out.Read(make([]byte, 1))
	must(t, errors.Join(err, cmd.Process.Signal(syscall.SIGTERM)))
	if exit, ok := errors.AsType[*exec.ExitError](cmd.Wait()); !ok || exit.ExitCode() != 42 {
		t.Errorf("got %v, want exit code 42", cmd.Wait())
	}
	must(t, out.Close())
	if err := h.Command(t.Context(), "true").Cmd.Run(); err == nil {
		t.Error("the bare exec.Cmd ran on the machine")
	}
}

func TestOrphansAreReaped(t *testing.T) {
	h := boot(t, Options{})
	pid := sh(t, h, "sleep 0.1 >/dev/null 2>&1 & echo $!")
	must(t, retry(func() error {
		if _, err := os.Stat(h.Path("/proc/" + pid)); err == nil {
			return errors.New("the orphan is still there")
		}
		return nil
	}))
}

func TestPowerCutLosesOnlyUnsyncedWrites(t *testing.T) {
	h := boot(t, Options{DiskSize: 256 << 20})
	before, err := h.BytesWritten()
	must(t, err)
	sh(t, h, "head -c 1048576 /dev/zero >/var/lib/kept; sync /var/lib/kept /var/lib")
	after, err := h.BytesWritten()
	must(t, err)
	if after-before < 1<<20 {
		t.Errorf("counted %d bytes for a write of 1 MiB", after-before)
	}
	sh(t, h, "echo data >/var/lib/lost")
	must(t, h.PowerCut())
	must(t, h.Boot())
	expect(t, h, "wc -c </var/lib/kept; test ! -s /var/lib/lost; cat /etc/hostname", "1048576\none")
}

func TestNoProgramOutlivesItsDisk(t *testing.T) {
	h := boot(t, Options{DiskSize: 256 << 20})
	var said strings.Builder
	writer := h.Command(t.Context(), "sh", "-c", "while echo x >>/var/lib/file; do :; done; echo it failed")
	writer.Stdout = &said
	must(t, writer.Start())
	must(t, retry(func() error { _, err := os.Stat(h.Path("/var/lib/file")); return err }))
	must(t, h.PowerCut())
	if _ = writer.Wait(); said.Len() > 0 {
		t.Errorf("after the cut, a program said %q", said.String())
	}
}

func TestHostsTalkOverANetwork(t *testing.T) {
	needRoot(t)
	network, err := NewNetwork(filepath.Join(t.TempDir(), "net"))
	must(t, err)
	t.Cleanup(func() { must(t, network.Remove()) })
	at := func(address string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(address)} }
	a := boot(t, Options{Name: "a", Network: network, Addresses: at("10.9.0.2/24"), Gateway: netip.MustParseAddr("10.9.0.1")})
	b := boot(t, Options{Name: "b", Network: network, Addresses: at("10.9.0.3/24")})
	for range 2 {
		l, err := b.Listen("tcp", "10.9.0.3:80")
		must(t, err)
		client, err := a.DialContext(t.Context(), "tcp", "10.9.0.3:80")
		must(t, err)
		server, err := l.Accept()
		must(t, err)
		_, err = io.WriteString(server, server.RemoteAddr().String())
		must(t, errors.Join(err, server.Close()))
		if got, _ := io.ReadAll(client); !strings.HasPrefix(string(got), "10.9.0.2:") {
			t.Errorf("b saw the caller as %q", got)
		}
		must(t, errors.Join(client.Close(), l.Close(), b.Stop(), b.Boot()))
	}
}

func TestRemoveLeavesNothing(t *testing.T) {
	first := boot(t, Options{DiskSize: 64 << 20})
	sh(t, first, "sleep 1000 >/dev/null 2>&1 & for d in /sys/fs/cgroup/init /sys/fs/cgroup/*/init; do test ! -d $d || mkdir -p $d/a/b; done")
	must(t, first.Command(t.Context(), "sleep", "1000").Start())
	processes, err := first.Processes()
	must(t, err)
	if len(processes) != 2 {
		t.Errorf("got processes %v, want two", processes)
	}
	k, err := runningKeeper(first.Dir)
	must(t, err)

	h, err := Open(first.Dir)
	must(t, err)
	must(t, h.Remove())
	left := []string{h.Dir}
	for _, g := range k.Cgroups {
		left = append(left, g.Dir)
	}
	for _, path := range left {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is left", path)
		}
	}
	for _, p := range append(processes, Process{PID: k.PID}) {
		if birth(p.PID) != "" {
			t.Errorf("process %v is left", p)
		}
	}
	loops, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, loop := range loops {
		if file, _ := os.ReadFile(loop); strings.Contains(string(file), t.Name()) {
			t.Errorf("%s is left", loop)
		}
	}
}

func TestStopSparesAReusedPID(t *testing.T) {
	h := boot(t, Options{})
	must(t, h.Stop())
	stranger := exec.CommandContext(t.Context(), "sleep", "1000")
	must(t, stranger.Start())
	must(t, (&keeper{PID: stranger.Process.Pid, Birth: birth(1)}).save(h.Dir))
	must(t, h.Stop())
	must(t, stranger.Process.Signal(syscall.SIGTERM))
	if err := stranger.Wait(); err == nil || !strings.Contains(err.Error(), "terminated") {
		t.Errorf("the stranger ended with %v, not by our SIGTERM", err)
	}
}

func TestRemoveRefusesToCrossAMount(t *testing.T) {
	h := boot(t, Options{})
	dir := h.file("mounted")
	must(t, mount("tmpfs", dir, "tmpfs", 0, ""))
	defer func() { must(t, unix.Unmount(dir, 0)) }()
	must(t, os.WriteFile(dir+"/file", nil, 0o600))
	if err := h.Remove(); err == nil {
		t.Error("Remove succeeded")
	}
	_, err := os.Stat(dir + "/file")
	must(t, err)
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, hostFile), []byte(`{"version":2,"state":{}}`), 0o600))
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}
