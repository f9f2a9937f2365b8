package host

import (
	"context"
	"io/fs"
	"strings"
)

// Systemd reports whether systemd is the running init.
func Systemd() bool { return systemd(rootFS()) }

func systemd(fsys fs.FS) bool { return exists(fsys, "run/systemd/system") }

// ShuttingDown reports whether the machine is powering off or rebooting.
func ShuttingDown(ctx context.Context) bool {
	return shuttingDown(rootFS(), func(name string, args ...string) string {
		// systemctl exits non-zero for every state but "running".
		out, _ := Output(ctx, name, args...)
		return out
	})
}

func shuttingDown(fsys fs.FS, output func(name string, args ...string) string) bool {
	if systemd(fsys) {
		return output("systemctl", "is-system-running") == "stopping"
	}
	if level := read(fsys, "run/openrc/softlevel"); level == "shutdown" || level == "reboot" {
		return true
	}
	_, level, _ := strings.Cut(output("runlevel"), " ") // the previous level, then the current one
	return level == "0" || level == "6"
}
