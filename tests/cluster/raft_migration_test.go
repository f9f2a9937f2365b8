package cluster

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"skerry/tests/harness"
)

func TestControlRaftMigrationUnderPowerCuts(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	h := harness.NewHost(t)
	c := harness.StartCluster(t, h, "--disable-agent")
	written := raftWrites{}
	for _, write := range writeUntilPowerCut(t, c) { // which leaves some only in SQLite's log
		written[write.Name] = write
	}

	flags := []string{"--disable-agent", "--cluster-init"}
	var cuts []string
	for done := false; !done; {
		harness.Must(t, h.Boot())
		step, files := runToNewStep(t, h, flags, cuts)
		harness.Must(t, h.PowerCut())
		t.Logf("cut the power at %s", step)
		cuts, done = append(cuts, step), slices.Contains(files, "etcd")
	}
	expectText(t, strings.Join(cuts, "\n"), ".building", ".committed", ".cleared")

	harness.Must(t, h.Boot())
	c = harness.StartCluster(t, h, flags...)
	c.WaitForMembers(t, h.Name)
	written.expect(t, c)
	written.add(t, c, 1)
	expectOneOldStore(t, h, "state.db")
	if left, _ := filepath.Glob(h.Path(raftDB + "/.*[gd]")); len(left) > 0 || h.Exists(raftDB+"/state.db") {
		t.Errorf("the migration left %s", h.Run(t, "ls", "-A", raftDB))
	}
}

// runToNewStep starts a server, and stops it at the first step that is not among
// those seen. A step is the opening of the datastore's folder, which follows each
// rename, or of a file in it. The folder's entries are then durable, and no more.
func runToNewStep(t *testing.T, h *harness.Host, flags, seen []string) (step string, files []string) {
	t.Helper()
	folder, err := os.Open(h.Path(raftDB))
	harness.Must(t, err)
	defer func() { harness.Must(t, folder.Close()) }()
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC)
	harness.Must(t, err)
	opens := os.NewFile(uintptr(fd), "fanotify")
	defer func() { harness.Must(t, opens.Close()) }()
	if err := unix.FanotifyMark(fd, unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM|unix.FAN_ONDIR|unix.FAN_EVENT_ON_CHILD, int(folder.Fd()), ""); err != nil {
		t.Skipf("this kernel's fanotify cannot hold a process at an open: %v", err)
	}
	harness.Must(t, opens.SetReadDeadline(time.Now().Add(harness.Patience)))

	h.Start(t, "skerry", append([]string{"server"}, flags...)...)
	for times := map[string]int{}; ; {
		var event unix.FanotifyEventMetadata
		harness.Must(t, binary.Read(opens, binary.NativeEndian, &event))
		opened, err := os.Readlink(fmt.Sprint("/proc/self/fd/", event.Fd))
		harness.Must(t, err)
		harness.Must(t, unix.Close(int(event.Fd)))
		_, err = folder.Seek(0, io.SeekStart)
		harness.Must(t, err)
		files, err = folder.Readdirnames(0)
		harness.Must(t, err)
		slices.Sort(files)

		step = fmt.Sprint(filepath.Base(opened), " in ", files)
		times[step]++
		if step = fmt.Sprint("open ", times[step], " of ", step); !slices.Contains(seen, step) {
			harness.Must(t, unix.Kill(int(event.Pid), unix.SIGSTOP))
			harness.Must(t, folder.Sync())
			return step, files
		}
		harness.Must(t, binary.Write(opens, binary.NativeEndian, unix.FanotifyResponse{Fd: event.Fd, Response: unix.FAN_ALLOW}))
	}
}
