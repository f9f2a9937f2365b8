package nshost

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"skerry/internal/health"
)

const cgroupRoot = "/sys/fs/cgroup"

// leafCgroup holds a host's processes. Under cgroup v2, a group that hands
// controllers down can hold none itself.
const leafCgroup = "init"

// cgroup is a host's group in one hierarchy.
type cgroup struct {
	Mountpoint string
	// Controllers is empty for cgroup v2.
	Controllers string
	Dir         string
}

type cgroups []cgroup

// planCgroups chooses the groups for the host whose PID 1 is given.
func planCgroups(name string, pid int) (cgroups, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(cgroupRoot, &stat); err != nil {
		return nil, fmt.Errorf("find cgroups at %s: %w", cgroupRoot, err)
	}
	if systemdRuns() {
		if err := startScope(fmt.Sprintf("%s-%d", name, pid), pid); err != nil {
			return nil, err
		}
	} else if stat.Type == unix.CGROUP2_SUPER_MAGIC {
		// The caller's own group holds processes, so it cannot pass controllers on.
		return cgroups{{Mountpoint: cgroupRoot, Dir: filepath.Join(cgroupRoot, name)}}, nil
	}
	membership, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(cgroupRoot))
	if err != nil {
		return nil, err
	}
	groups := groupsBelow(string(membership), mounts, name)
	if len(groups) == 0 {
		return nil, health.Problemf("mount the cgroup file systems", "%s holds no cgroups", cgroupRoot)
	}
	return groups, nil
}

// groupsBelow names a child of each mounted group in a /proc/PID/cgroup file.
func groupsBelow(membership string, mounts []*mountinfo.Info, name string) cgroups {
	var groups cgroups
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		controllers, path := fields[1], fields[2]
		first, _, _ := strings.Cut(controllers, ",")
		for _, m := range mounts {
			v1 := m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), first)
			v2 := m.FSType == "cgroup2" && controllers == ""
			if rel, err := filepath.Rel(m.Root, path); (v1 || v2) && err == nil && filepath.IsLocal(rel) {
				groups = append(groups, cgroup{m.Mountpoint, controllers, filepath.Join(m.Mountpoint, rel, name)})
				break
			}
		}
	}
	return groups
}

func (g cgroup) has(controller string) bool {
	return slices.Contains(strings.Split(g.Controllers, ","), controller)
}

func (gs cgroups) create(sub string) error {
	for _, g := range gs {
		dir := filepath.Join(g.Dir, sub)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if !g.has("cpuset") {
			continue
		}
		// A new v1 cpuset is empty, and takes no process.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if err := copyFile(filepath.Join(dir, "..", file), filepath.Join(dir, file)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (gs cgroups) add(sub string, pid int) error {
	for _, g := range gs {
		if err := os.WriteFile(filepath.Join(g.Dir, sub, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0); err != nil {
			return err
		}
	}
	return nil
}

// delegate hands cgroup v2's controllers down to the host and on to its groups.
func (gs cgroups) delegate() error {
	if gs[0].Mountpoint != cgroupRoot {
		return nil
	}
	for _, dir := range []string{filepath.Dir(gs[0].Dir), gs[0].Dir} {
		available, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
		if err != nil {
			return err
		}
		for controller := range strings.FieldsSeq(string(available)) {
			if err := os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+"+controller), 0); err != nil {
				return health.Problemf("in a container, first move its processes to a child cgroup",
					"enable the %s controller: %w", controller, err)
			}
		}
	}
	return nil
}

// mount shows the host its groups under root, laid out as on the machine. The
// caller is in the host's cgroup namespace.
func (gs cgroups) mount(root string) error {
	if gs[0].Mountpoint != cgroupRoot {
		if err := mount("tmpfs", root+cgroupRoot, "tmpfs", inert, "mode=755"); err != nil {
			return err
		}
	}
	for _, g := range gs {
		kind := "cgroup"
		if g.Controllers == "" {
			kind = "cgroup2"
		}
		if err := mount(kind, root+g.Mountpoint, kind, inert, g.Controllers); err != nil {
			return err
		}
		if !strings.Contains(g.Controllers, ",") {
			continue
		}
		for alias := range strings.SplitSeq(g.Controllers, ",") {
			err := os.Symlink(filepath.Base(g.Mountpoint), filepath.Join(root, cgroupRoot, alias))
			if err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
	}
	return nil
}

// tree lists the group and all below it, parents first. Groups come and go
// while it looks, so it skips what it cannot read.
func (g cgroup) tree() []string {
	var dirs []string
	_ = filepath.WalkDir(g.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

func (gs cgroups) members() ([]int, error) {
	if len(gs) == 0 {
		return nil, ErrOff
	}
	var pids []int
	for _, dir := range gs[0].tree() {
		procs, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // it may be gone
		for field := range strings.FieldsSeq(string(procs)) {
			pid, err := strconv.Atoi(field)
			if err != nil {
				return nil, err
			}
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), nil
}

// freeze keeps every process from returning from the kernel.
func (gs cgroups) freeze() {
	for _, g := range gs {
		if g.Controllers == "" {
			_ = os.WriteFile(filepath.Join(g.Dir, "cgroup.freeze"), []byte("1"), 0) // it came with Linux 5.2
		} else if g.has("freezer") {
			_ = os.WriteFile(filepath.Join(g.Dir, "freezer.state"), []byte("FROZEN"), 0)
		}
	}
}

// killFrozen has every process end as soon as it is thawed.
func (gs cgroups) killFrozen() {
	pids, _ := gs.members() // the end of PID 1 takes any that is missed
	for _, pid := range pids {
		if pid > 0 { // one of another PID namespace shows as 0
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}

// thaw lets frozen processes die: under cgroup v1 they outlast SIGKILL.
func (gs cgroups) thaw() {
	for _, g := range gs {
		if g.has("freezer") {
			for _, dir := range g.tree() {
				_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0)
			}
		}
	}
}

func (gs cgroups) remove() error {
	for _, g := range gs {
		for _, dir := range slices.Backward(g.tree()) {
			if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
				return fmt.Errorf("remove cgroup %s: %w", dir, err)
			}
		}
	}
	return nil
}

func systemdRuns() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// startScope moves a process to a unit of its own, where it outlives the
// caller's session and may manage its cgroups. The unit ends when it is empty.
func startScope(name string, pid int) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("reach systemd: %w", err)
	}
	defer conn.Close()
	done := make(chan string, 1)
	_, err = conn.StartTransientUnitContext(ctx, name+".scope", "fail", []systemd.Property{
		systemd.PropPids(uint32(pid)),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(uint64(math.MaxUint64))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
		// A PID 1 ignores SIGTERM, and would hold up the machine's shutdown.
		{Name: "KillSignal", Value: dbus.MakeVariant(int32(unix.SIGKILL))},
	}, done)
	if err != nil {
		return fmt.Errorf("start %s.scope: %w", name, err)
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("start %s.scope: %s", name, result)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("start %s.scope: %w", name, ctx.Err())
	}
}
