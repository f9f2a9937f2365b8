package guest

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"skerry/tests/harness"
)

// A board is what QEMU emulates for an architecture. The processors are plain
// ones: the features of newer models are slow to emulate.
type board struct{ program, machine, cpu, console string }

var boards = map[string]board{
	"amd64": {"qemu-system-x86_64", "pc", "qemu64", "ttyS0"},
	"arm64": {"qemu-system-aarch64", "virt", "cortex-a72", "ttyAMA0"},
	"armv7": {"qemu-system-arm", "virt,highmem=off", "cortex-a7", "ttyAMA0"},
}

func (g *Guest) qemu() (*exec.Cmd, error) {
	kernelArch := cmp.Or(g.KernelArch, g.Arch)
	board := boards[kernelArch]
	kernel := harness.InRepository(filepath.Join(".cache/vm", kernelArch, "kernel"))
	disks := []string{harness.InRepository(filepath.Join(".cache/vm", g.Arch, "root/root.img")), kernel + "/modules.img", g.file("media.img")}
	for _, disk := range disks {
		if _, err := os.Stat(disk); err != nil {
			return nil, fmt.Errorf("%w: run `make test-vm`", err)
		}
	}

	args := []string{
		"-nodefaults", "-no-user-config", "-display", "none",
		"-accel", "tcg", "-machine", board.machine, "-cpu", board.cpu,
		// While it is busy, the guest's time passes by a nanosecond for each instruction.
		// So it is as slow as a small board however loaded this machine is, and its
		// clock falls behind. On real time, Kubernetes's own timeouts would run out.
		"-icount", "shift=0",
		"-m", strconv.Itoa(cmp.Or(g.MemoryMiB, 2048)),
		"-kernel", kernel + "/vmlinuz", "-initrd", kernel + "/initrd",
		"-serial", "file:" + g.file("console"),
		"-device", "virtio-rng-pci", "-device", "virtio-serial-pci",
		"-chardev", "socket,id=control,path=" + g.file("control"),
		"-device", "virtserialport,nr=1,chardev=control",
		"-chardev", "socket,id=shell,server=on,wait=off,path=" + g.file("shell"),
		"-device", "virtserialport,nr=2,chardev=shell",
	}
	for i, disk := range disks {
		args = append(args,
			"-drive", fmt.Sprintf("id=disk%d,if=none,format=raw,snapshot=on,file=%s", i, disk),
			"-device", fmt.Sprintf("virtio-blk-pci,drive=disk%d", i))
	}
	// no_timer_check: on a busy host, the kernel would take its timer for broken.
	cmdline := "quiet no_timer_check mitigations=off net.ifnames=0 console=" + board.console + " guest_name=" + g.Name
	if !g.Clock.IsZero() {
		args = append(args, "-rtc", "base="+g.Clock.UTC().Format("2006-01-02T15:04:05"))
		// systemd would move it on to its own build. The kernel takes no time below its uptime.
		cmdline += fmt.Sprintf(" systemd.clock_usec=%d", max(g.Clock.Unix(), 60)*1e6)
	}
	if g.Network != nil {
		cmdline += " guest_address=" + g.Address + "/24"
		args = append(args,
			"-netdev", "stream,id=net,server=off,addr.type=unix,addr.path="+g.Network.socket,
			"-device", fmt.Sprintf("virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:%02x", netip.MustParseAddr(g.Address).As4()[3]))
	}
	qemu := exec.Command(board.program, append(args, "-append", cmdline)...)
	// Where snapshot=on keeps what the guest writes.
	qemu.Env = append(os.Environ(), "TMPDIR="+g.dir)
	return qemu, nil
}
