package doctor

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"skerry/internal/paths"
)

// holder is the process that listens on a port, or zero if none is visible.
type holder struct {
	pid, name string
	skerry    bool // the running Skerry or a child of it
}

func findHolder(root fs.FS, p port) holder {
	sockets := listeningSockets(readText(root, "proc/net/"+p.network)+readText(root, "proc/net/"+p.network+"6"), p.number)
	processes, _ := fs.Glob(root, "proc/[0-9]*") // fails only on a bad pattern
	for _, process := range processes {
		if pid := strings.TrimPrefix(process, "proc/"); hasOpen(root, pid, sockets...) {
			return holder{
				pid:    pid,
				name:   statusField(root, pid, "Name"),
				skerry: hasOpen(root, pid, paths.RunLock) || hasOpen(root, statusField(root, pid, "PPid"), paths.RunLock),
			}
		}
	}
	return holder{}
}

// listeningSockets finds a port in one of the kernel's socket tables, and
// returns its sockets as they are named in a process's fd folder.
func listeningSockets(table string, number uint16) []string {
	const (
		local, state, inode        = 1, 3, 9
		tcpListening, udpListening = "0A", "07"
	)
	var sockets []string
	suffix := fmt.Sprintf(":%04X", number)
	for line := range strings.Lines(table) {
		f := strings.Fields(line)
		if len(f) > inode && strings.HasSuffix(f[local], suffix) && (f[state] == tcpListening || f[state] == udpListening) {
			sockets = append(sockets, "socket:["+f[inode]+"]")
		}
	}
	return sockets
}

func hasOpen(root fs.FS, pid string, targets ...string) bool {
	dir := "proc/" + pid + "/fd"
	fds, _ := fs.ReadDir(root, dir) // the process may be gone, or another user's
	return slices.ContainsFunc(fds, func(fd fs.DirEntry) bool {
		target, err := fs.ReadLink(root, dir+"/"+fd.Name())
		return err == nil && slices.Contains(targets, target)
	})
}

func statusField(root fs.FS, pid, key string) string {
	for line := range strings.Lines(readText(root, "proc/"+pid+"/status")) {
		if value, ok := strings.CutPrefix(line, key+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// readText returns a file's text, or nothing if it cannot be read.
func readText(root fs.FS, name string) string {
	data, err := fs.ReadFile(root, name)
	if err != nil {
		return ""
	}
	return string(data)
}
