// Package guest boots machines under QEMU's software emulation, for tests that
// need a kernel, an init system or an architecture of their own. A guest reaches
// only the other guests on its Network, and what it writes is lost when its test ends.
//
//	g := guest.Boot(t, guest.Options{Name: "pi", Arch: "armv7", MemoryMiB: 512})
//	g.Run(t, "uname -m")
package guest

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"skerry/tests/harness"
)

// Options describes a guest. Only Name and Arch are needed.
type Options struct {
	// Name is the host name.
	Name string
	// Arch is amd64, for Debian with systemd, or arm64 or armv7, for BusyBox with OpenRC.
	Arch string
	// KernelArch defaults to Arch. With arm64, it runs an armv7 system on a 64-bit kernel.
	KernelArch string
	// MemoryMiB defaults to 2048.
	MemoryMiB int
	// Clock is what the clock reads at each boot, as on a board with no battery.
	// It defaults to the truth.
	Clock time.Time
	// Media lists files of this machine that the guest finds in /media, read-only.
	Media []string
	// Network, if set, gives the guest an eth0 with an address and no default route.
	Network *Network
}

// Guest is a running machine.
type Guest struct {
	Options
	// Address is that of eth0, if there is one.
	Address string

	dir string // of the sockets, the console's log and the disks
	control
}

// Boot starts a guest and waits until it takes commands. If the test fails, the
// guest's console is printed.
func Boot(t testing.TB, options Options) *Guest {
	t.Helper()
	g := &Guest{Options: options, dir: socketDir(t)}
	if g.Network != nil {
		g.Address = g.Network.newAddress()
	}
	g.makeMedia(t)
	listener, err := net.Listen("unix", g.file("control"))
	harness.Must(t, err)
	defer listener.Close()

	qemu, err := g.qemu()
	harness.Must(t, err)
	var complaints bytes.Buffer
	qemu.Stderr = &complaints
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	harness.Must(t, qemu.Start())
	ended := make(chan struct{})
	go func() {
		_ = qemu.Wait() // it is killed, or says what is wrong
		listener.Close()
		close(ended)
	}()
	t.Cleanup(func() {
		if t.Failed() {
			g.postMortem(t, ended)
		}
		_ = qemu.Process.Kill()
		<-ended
		if t.Failed() && complaints.Len() > 0 {
			t.Logf("QEMU of %s:\n%s", g.Name, &complaints)
		}
	})

	conn, err := listener.Accept()
	harness.Must(t, err)
	go func() {
		<-ended
		conn.Close()
	}()
	g.control = newControl(conn)
	harness.Must(t, g.waitForBoot())
	return g
}

// Reboot shuts the guest down in good order, and waits until it is back.
func (g *Guest) Reboot(t testing.TB) {
	t.Helper()
	g.Run(t, "(sleep 1; reboot) &")
	harness.Must(t, g.waitForBoot())
}

// SetClock steps the running guest's clock.
func (g *Guest) SetClock(t testing.TB, now time.Time) {
	t.Helper()
	g.Run(t, "date -u -s "+Quote(now.UTC().Format(time.DateTime)))
}

func (g *Guest) makeMedia(t testing.TB) {
	t.Helper()
	folder := g.file("media")
	harness.Must(t, os.Mkdir(folder, 0o755))
	script := `for file; do cp "$file" .; done; mkfs.ext4 -q -O ^has_journal -d . ../media.img 4G`
	pack := exec.Command("sh", append([]string{"-ec", script, "sh"}, g.Media...)...)
	pack.Dir = folder
	if out, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("make the disk for /media: %v: %s", err, out)
	}
	harness.Must(t, os.RemoveAll(folder))
}

func (g *Guest) postMortem(t testing.TB, ended <-chan struct{}) {
	console, _ := os.ReadFile(g.file("console")) // there is none if QEMU did not start
	t.Logf("console of %s:\n%s", g.Name, console[max(0, len(console)-8<<10):])
	if os.Getenv("SKERRY_VM_KEEP") != "" {
		t.Logf("%s stays up until `poweroff`. For a shell: socat - UNIX:%s", g.Name, g.file("shell"))
		<-ended
	}
}

func (g *Guest) file(name string) string { return filepath.Join(g.dir, name) }

// socketDir stands in for t.TempDir, whose names can be too long for a socket.
func socketDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "skerry-vm-")
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, os.RemoveAll(dir)) })
	return dir
}
