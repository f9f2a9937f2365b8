package nshost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"skerry/internal/health"
)

// A host's root is a folder on its disk. Each top-level folder of the machine
// appears in it read-only, except for these.
var (
	// own start empty.
	own = []string{"dev", "lost+found", "proc", "run", "sys", "tmp", "var"}
	// layered show the machine's files, and keep changes on the host's disk.
	layered = []string{"etc", "opt", "usr"}
	// hidden are where the machine's own cluster would show through a layer.
	hidden = []string{"etc/cni", "etc/containerd", "etc/kubernetes", "etc/rancher", "etc/skerry", "opt/cni", "usr/libexec/kubernetes"}
)

// fakeSysctls are global, and a kubelet insists on setting them.
var fakeSysctls = []string{
	"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
	"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// switchRoot builds the host's file tree and makes it the root. The caller is
// in the host's namespaces.
func (h *Host) switchRoot(groups cgroups) error {
	unix.Umask(0o022) // of this thread only
	root := h.file(diskDir, "root")
	for _, do := range []func() error{
		func() error { return mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		h.mountDisk,
		// Layers are named relative to the disk, since mount options cannot
		// hold every path.
		func() error { return unix.Chdir(h.file(diskDir)) },
		func() error { return makeSkeleton(root) },
		func() error { return mount(root, root, "", unix.MS_BIND, "") },
		// Keeps the root out of the copy of whichever folder holds it.
		func() error { return mount("", root, "", unix.MS_UNBINDABLE, "") },
		func() error { return showMachine(root) },
		func() error { return mountKernel(root) },
		func() error { return groups.mount(root) },
		func() error { return h.showShared(root) },
		func() error { return unix.Chdir(root) },
		func() error { return os.NewSyscallError("pivot_root", unix.PivotRoot(".", ".")) },
		func() error { return os.NewSyscallError("detach the old root", unix.Unmount(".", unix.MNT_DETACH)) },
	} {
		if err := do(); err != nil {
			return err
		}
	}
	return nil
}

func makeSkeleton(root string) error {
	for _, dir := range []string{"proc", "tmp", "var/cache", "var/lib", "var/log", "var/tmp"} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			return err
		}
	}
	return errors.Join(
		os.Chmod(root+"/tmp", fs.ModeSticky|0o777),
		os.Chmod(root+"/var/tmp", fs.ModeSticky|0o777),
		symlink("../run", root+"/var/run"),
	)
}

func showMachine(root string) error {
	entries, err := os.ReadDir("/")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		source, target := "/"+name, filepath.Join(root, name)
		switch {
		case slices.Contains(own, name):
		case entry.Type() == fs.ModeSymlink:
			var link string
			if link, err = os.Readlink(source); err == nil {
				err = symlink(link, target)
			}
		case slices.Contains(layered, name):
			err = overlay(name, target)
		case entry.IsDir():
			err = bindReadOnly(source, target)
		}
		if err != nil {
			return err
		}
	}
	for _, dir := range hidden {
		if _, err := os.Stat("/" + dir); err != nil {
			continue
		}
		private := filepath.Join("hidden", dir)
		if err := errors.Join(os.MkdirAll(private, 0o755), mount(private, filepath.Join(root, dir), "", unix.MS_BIND, "")); err != nil {
			return err
		}
	}
	return nil
}

func overlay(name, target string) error {
	upper, work := "upper/"+name, "work/"+name
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)); err != nil {
		return err
	}
	options := fmt.Sprintf("lowerdir=/%s,upperdir=%s,workdir=%s,index=off", name, upper, work)
	if err := mount("overlay", target, "overlay", 0, options); err != nil {
		return health.Problemf("keep the host's folder on ext4, XFS or Btrfs, and load the overlay module", "%w", err)
	}
	return nil
}

func mountKernel(root string) error {
	return errors.Join(
		// Devices work on a read-only mount; only making and deleting them fails.
		bindReadOnly("/dev", root+"/dev"),
		mount("tmpfs", root+"/dev/shm", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, ""),
		mount("tmpfs", root+"/run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"),
		mount("sysfs", root+"/sys", "sysfs", inert|unix.MS_RDONLY, ""),
	)
}

func (h *Host) showShared(root string) error {
	for _, path := range h.Share {
		if !filepath.IsAbs(path) {
			return fmt.Errorf("shared path %s is not absolute", path)
		}
		target := filepath.Join(root, path)
		want, _ := os.Stat(path)
		if seen, err := os.Stat(target); err == nil && os.SameFile(want, seen) {
			continue // it shows already, and a mount would vanish if it were replaced
		}
		if err := bindReadOnly(path, target); err != nil {
			return err
		}
	}
	return nil
}

// settle finishes the host from inside its new root.
func (h *Host) settle() error {
	unix.Umask(0o022)
	return errors.Join(
		unix.Sethostname([]byte(h.Name)),
		h.writeIdentity(),
		guardSysctls(),
		// Pods' mounts must propagate; the peer groups are new, so none leak out.
		mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""),
	)
}

// writeIdentity replaces the machine's files once, so that edits last.
func (h *Host) writeIdentity() error {
	id := h.MachineID + "\n"
	if old, _ := os.ReadFile("/etc/machine-id"); string(old) == id {
		return nil
	}
	for _, file := range []struct{ path, text string }{
		{"/etc/hostname", h.Name + "\n"},
		{"/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"},
		{"/etc/resolv.conf", ""},
		{"/etc/machine-id", id},
	} {
		// The machine's may be a symlink.
		if err := errors.Join(os.RemoveAll(file.path), os.WriteFile(file.path, []byte(file.text), 0o644)); err != nil {
			return err
		}
	}
	etc, err := os.Open("/etc")
	if err != nil {
		return err
	}
	if h.DiskSize > 0 { // a power cut may come at once
		err = unix.Syncfs(int(etc.Fd()))
	}
	return errors.Join(err, etc.Close())
}

// guardSysctls leaves only the network's settings, which are the host's own,
// open to change.
func guardSysctls() error {
	const fakes = "/run/nshost/sysctl"
	err := errors.Join(
		// Pods in user namespaces get a /proc only if an uncovered one exists.
		mount("/proc", "/run/nshost/proc", "", unix.MS_BIND, ""),
		bindReadOnly("/proc/sys", "/proc/sys"),
		mount("/run/nshost/proc/sys/net", "/proc/sys/net", "", unix.MS_BIND, ""),
		os.MkdirAll(fakes, 0o755),
	)
	if err != nil {
		return err
	}
	for _, name := range fakeSysctls {
		sysctl, fake := "/proc/sys/"+name, filepath.Join(fakes, filepath.Base(name))
		if err := copyFile(sysctl, fake); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if err := mount(fake, sysctl, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}

// mount makes the target a folder if it is missing.
func mount(source, target, kind string, flags uintptr, options string) error {
	if _, err := os.Stat(target); err != nil {
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func bindReadOnly(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if _, err := os.Stat(target); err != nil && !info.IsDir() {
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644)); err != nil {
			return err
		}
	}
	if err := mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	err = unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	if errors.Is(err, unix.ENOSYS) {
		return health.Problemf("use Linux 5.13 or later", "this kernel cannot make a tree of mounts read-only")
	} else if err != nil {
		return fmt.Errorf("make %s read-only: %w", target, err)
	}
	return nil
}

func symlink(link, path string) error {
	if err := os.Symlink(link, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func copyFile(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o644)
}
