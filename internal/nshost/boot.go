package nshost

import (
	"fmt"
	"os/exec"

	"golang.org/x/sys/unix"
)

// A host's PID 1 starts as a shell, for two steps that no other process can
// take for it: a cgroup namespace is rooted where its maker is, and /proc shows
// the processes of whoever mounts it. It ends as a sleep that ignores SIGCHLD,
// which makes the kernel reap orphans.
const (
	initScript = `read -r _ && exec unshare --cgroup /bin/sh -ec "$0"`
	initSteps  = `echo
read -r _
mount -n -t proc -o nosuid,nodev,noexec proc /proc
echo
read -r _
exec env --ignore-signal=CHLD sleep infinity </dev/null >/dev/null 2>&1`
)

// Boot switches the host on, with nothing running but its PID 1. The disk is as
// Stop or PowerCut left it, and /run is empty.
func (h *Host) Boot() error {
	if h.Running() {
		return fmt.Errorf("host %s is already running", h.Name)
	}
	if err := h.Stop(); err != nil { // what a crash left
		return err
	}
	cmd := exec.Command(shell, "-c", initScript, initSteps)
	if err := startKeeper(h.dir, cmd, allNamespaces&^unix.CLONE_NEWCGROUP, h.prepare); err != nil {
		return fmt.Errorf("boot host %s: %w", h.Name, err)
	}
	return nil
}

func (h *Host) prepare(k *keeper, step func() error) (err error) {
	if k.Cgroups, err = planCgroups(fmt.Sprintf("skerry-%s-%s", h.Name, h.MachineID[:8]), k.PID); err != nil {
		return err
	}
	inside := func(f func() error) func() error {
		return func() error { return k.enter(allNamespaces&^unix.CLONE_NEWPID, f) }
	}
	for _, do := range []func() error{
		func() error { return k.save(h.dir) },
		func() error { return k.Cgroups.create("") },
		func() error { return k.Cgroups.add("", k.PID) },
		step, // the cgroup namespace
		func() error { return k.Cgroups.create(leafCgroup) },
		func() error { return k.Cgroups.add(leafCgroup, k.PID) },
		k.Cgroups.delegate,
		inside(func() error { return h.switchRoot(k.Cgroups) }),
		step, // /proc
		inside(h.settle),
		func() error { return h.connect(k) },
	} {
		if err := do(); err != nil {
			return err
		}
	}
	return nil
}
