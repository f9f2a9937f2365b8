package host

import (
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Restricted reports whether this process lacks CAP_SYS_RESOURCE or is in a
// user namespace. Either way it cannot lower OOM scores or raise limits.
func Restricted() bool { return restricted(rootFS()) }

func restricted(fsys fs.FS) bool {
	return inUserNS(fsys) || effectiveCapabilities(fsys)&(1<<unix.CAP_SYS_RESOURCE) == 0
}

func inUserNS(fsys fs.FS) bool {
	// A kernel without user namespaces has no such file.
	uidMap, err := fs.ReadFile(fsys, "proc/self/uid_map")
	return err == nil && !slices.Equal(strings.Fields(string(uidMap)), []string{"0", "0", "4294967295"})
}

func effectiveCapabilities(fsys fs.FS) uint64 {
	for line := range strings.Lines(read(fsys, "proc/self/status")) {
		if value, ok := strings.CutPrefix(line, "CapEff:"); ok {
			if mask, err := strconv.ParseUint(strings.TrimSpace(value), 16, 64); err == nil {
				return mask
			}
		}
	}
	return 0
}

// InInitialNetNS reports whether this is the machine's own network namespace,
// the only one in which the global conntrack limits are writable.
func InInitialNetNS() bool { return inInitialNetNS(rootFS()) }

func inInitialNetNS(fsys fs.FS) bool {
	// The kernel shows this setting in no other namespace. Unlike conntrack's
	// own, it is there before any module is loaded.
	return exists(fsys, "proc/sys/net/core/netdev_max_backlog")
}
