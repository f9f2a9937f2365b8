package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"skerry/internal/health"
)

const cgroupRoot = "sys/fs/cgroup"

// Cgroups describes the control groups that pods are placed in.
type Cgroups struct {
	Version int    // 1 (also for the hybrid layout) or 2
	Driver  string // "systemd" or "cgroupfs"
}

// DetectCgroups finds the cgroup layout. It fails if a controller that the
// kubelet or runc needs is missing.
func DetectCgroups() (Cgroups, error) { return detectCgroups(rootFS()) }

func detectCgroups(fsys fs.FS) (Cgroups, error) {
	found := Cgroups{Version: 1, Driver: "cgroupfs"}
	needed := []string{"cpu", "cpuset", "memory", "pids"}
	var available []string
	if exists(fsys, cgroupRoot+"/cgroup.controllers") {
		found.Version = 2
		if systemd(fsys) {
			found.Driver = "systemd"
		}
		available = strings.Fields(read(fsys, cgroupRoot+"/cgroup.controllers"))
	} else {
		needed = append(needed, "cpuacct", "devices", "freezer")
		mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(read(fsys, "proc/self/mountinfo")), mountinfo.FSTypeFilter("cgroup"))
		if err != nil {
			return found, fmt.Errorf("list cgroup mounts: %w", err)
		}
		if len(mounts) == 0 {
			return found, health.Problemf("run `mount -t cgroup2 none /sys/fs/cgroup`, or with OpenRC `rc-update add cgroups && rc-service cgroups start`",
				"no cgroup file system is mounted at /sys/fs/cgroup")
		}
		for _, mount := range mounts {
			available = append(available, strings.Split(mount.VFSOptions, ",")...)
		}
	}
	missing := slices.DeleteFunc(needed, func(name string) bool { return slices.Contains(available, name) })
	if len(missing) > 0 {
		return found, health.Problemf(controllerFix(fsys, missing), "cgroup v%d lacks these controllers: %s", found.Version, strings.Join(missing, ", "))
	}
	return found, nil
}

func controllerFix(fsys fs.FS, missing []string) string {
	if inNestedCgroup(fsys) {
		return "delegate them to this container on the machine that runs it"
	}
	if file := piCmdline(fsys); file != "" {
		var flags []string
		for _, name := range missing {
			flags = append(flags, "cgroup_enable="+name)
		}
		if slices.Contains(missing, "memory") {
			flags = append(flags, "cgroup_memory=1")
		}
		return fmt.Sprintf("add `%s` to the end of the one line in %s (a second line is ignored), then reboot", strings.Join(flags, " "), file)
	}
	for _, flag := range strings.Fields(read(fsys, "proc/cmdline")) {
		if strings.HasPrefix(flag, "cgroup_disable=") {
			return fmt.Sprintf("remove `%s` from the kernel command line, then reboot", flag)
		}
	}
	return "mount them under /sys/fs/cgroup, or boot a kernel that has them"
}

// piCmdline returns the file that a Raspberry Pi's firmware takes the kernel
// command line from, or nothing on other machines.
func piCmdline(fsys fs.FS) string {
	if !strings.Contains(read(fsys, "proc/device-tree/model"), "Raspberry Pi") {
		return ""
	}
	// Newest layout first: later releases leave a note at the old path.
	for _, name := range []string{"boot/firmware/current/cmdline.txt", "boot/firmware/cmdline.txt", "boot/cmdline.txt"} {
		if exists(fsys, name) {
			return "/" + name
		}
	}
	return "cmdline.txt on the boot partition"
}

// inNestedCgroup reports whether the v2 root that we see is really an inner
// cgroup, as in a container. The true root has no type.
func inNestedCgroup(fsys fs.FS) bool { return exists(fsys, cgroupRoot+"/cgroup.type") }

// LeaveRootCgroup prepares a container's cgroup v2 root for pods: it moves the
// processes there to a leaf and enables every controller, which the kernel
// allows only in an empty cgroup. It does nothing on other hosts.
func LeaveRootCgroup() error {
	if fsys := rootFS(); systemd(fsys) || !inNestedCgroup(fsys) {
		return nil
	}
	var err error
	for range 20 { // a process may fork between the listing and its move
		if err = evacuate("/" + cgroupRoot); !errors.Is(err, unix.EBUSY) {
			break
		}
	}
	if err != nil {
		return health.Problemf("run the container privileged, with a cgroup namespace of its own", "cannot prepare the root cgroup for pods: %w", err)
	}
	return nil
}

func evacuate(root string) error {
	leaf := filepath.Join(root, "init")
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	fsys := os.DirFS(root)
	for _, pid := range strings.Fields(read(fsys, "cgroup.procs")) {
		err := os.WriteFile(filepath.Join(leaf, "cgroup.procs"), []byte(pid), 0o644)
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	for _, controller := range strings.Fields(read(fsys, "cgroup.controllers")) {
		if err := os.WriteFile(filepath.Join(root, "cgroup.subtree_control"), []byte("+"+controller), 0o644); err != nil {
			return err
		}
	}
	return nil
}
