package cluster

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"skerry/internal/ociimage"
	"skerry/tests/harness"
)

const (
	readerHome = "/var/home"
	// waitsInABlock allows for an upgrade, which restarts each machine twice.
	waitsInABlock = 4
	// readerShell runs a block as if in the shell that ran the last: its variables stay.
	readerShell = `export HOME=` + readerHome + `; cd; [ ! -e .variables ] || . ./.variables
trap 'export -p >~/.variables' EXIT; set -ae; eval "$0"`
)

// A guideReader follows pages, on bare machines that share a network.
type guideReader struct {
	lan   *harness.Network
	hosts map[string]*harness.Host
	// printed is the output of the last block.
	printed string
}

// byHand has what to do for each line of a page that is no command.
type byHand map[string]func()

func newGuideReader(t *testing.T, hosts ...string) *guideReader {
	harness.Slow(t, "guides")
	t.Parallel()
	r := &guideReader{lan: harness.NewNetwork(t), hosts: map[string]*harness.Host{}}
	for _, name := range hosts {
		h := bareHost(t, r.lan, name)
		h.Run(t, "rm", "-f", "/usr/local/bin/kubectl", "/usr/bin/kubectl")
		h.Run(t, "mkdir", readerHome)
		makeWritable(t, h, "/media")
		h.Run(t, "mkdir", "/media/stick")
		r.hosts[name] = h
	}
	return r
}

// makeWritable covers one of the folders that a host sees read-only, until it reboots.
func makeWritable(t *testing.T, h *harness.Host, dir string) {
	h.Run(t, "sh", "-c", `mkdir -p "/var$0" && mount --bind "/var$0" "$0"`, dir)
}

func (r *guideReader) follow(t *testing.T, page string, acts byHand) {
	for _, step := range readGuide(t, page) {
		where := fmt.Sprintf("%s:%d", page, step.line)
		switch {
		case acts[step.byHand] != nil:
			t.Log(where, step.byHand)
			acts[step.byHand]()
		case r.hosts[step.host] != nil:
			r.run(t, where, step)
		default:
			t.Fatalf("%s: the test does not know %q", where, step.byHand+step.host)
		}
	}
}

// run goes on after wrong output, so that one run finds all that has drifted.
func (r *guideReader) run(t *testing.T, where string, step guideStep) {
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(2 * time.Second) {
		shell := r.hosts[step.host].Start(t, "sh", "-c", readerShell, step.script)
		code, printed := shell.WaitUpTo(t, waitsInABlock*harness.Patience), shell.Log(t)
		if printed != r.printed {
			t.Logf("%s on %s at %s\n%s", where, step.host, time.Now().Format(time.TimeOnly), printed)
		}
		r.printed = printed
		endedRight := (code != 0) == step.fails
		switch {
		case endedRight && (step.shows == "" || printsAsShown(printed, step.shows)):
		case step.settles && time.Now().Before(deadline):
			continue
		case endedRight:
			t.Errorf("%s printed\n%s\nbut the page shows\n%s", where, printed, step.shows)
		default:
			t.Fatalf("%s ended with code %d", where, code)
		}
		return
	}
}

// paste runs the output of the last block on other hosts.
func (r *guideReader) paste(t *testing.T, hosts ...string) func() {
	return func() {
		line := r.printed
		for _, host := range hosts {
			r.run(t, "the pasted line", guideStep{host: host, script: line})
		}
	}
}

// cutPower also does systemd's part of the boot.
func (r *guideReader) cutPower(t *testing.T, host string) {
	cutPowerAndBoot(t, r.hosts[host])
	r.hosts[host].Run(t, "sh", "-c", "systemctl start $(ls /etc/systemd/system/multi-user.target.wants | grep skerry)")
}

func (r *guideReader) carryStick(t *testing.T, from, to string) {
	if out, err := exec.CommandContext(t.Context(), "cp", "-a", r.hosts[from].Path("/media/stick"), r.hosts[to].Path("/media")).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// guideImages are the names that the pages use. busyboxStandIn bears them.
var guideImages = []string{"busybox:1.36", "busybox:1.37"}

// busyboxStandIn is laid out as the official image, from this machine's static BusyBox.
func busyboxStandIn(t *testing.T, name string) ociimage.Spec {
	path, err := exec.LookPath("busybox")
	harness.Must(t, err)
	program, err := os.ReadFile(path)
	harness.Must(t, err)
	applets, err := exec.CommandContext(t.Context(), path, "--list").Output()
	harness.Must(t, err)
	files := map[string]ociimage.File{"/tmp": {Mode: fs.ModeDir | 0o777}}
	for applet := range strings.FieldsSeq(string(applets)) {
		files["/bin/"+applet] = ociimage.File{Link: "busybox"}
	}
	files["/bin/busybox"] = ociimage.File{Data: program}
	return ociimage.Spec{Files: files, Cmd: []string{"sh"}, Env: []string{"PATH=/bin", "STANDS_IN_FOR=" + name}}
}

// addImages stands in for the registry from which the reader's nodes pull.
func (r *guideReader) addImages(t *testing.T) {
	for _, h := range r.hosts {
		h.Run(t, "mkdir", "-p", harness.ImagesDir)
		for i, name := range guideImages {
			harness.Must(t, busyboxStandIn(t, name).WriteArchive(h.Path(fmt.Sprintf("%s/%d.tar", harness.ImagesDir, i)), name))
		}
		h.Sync(t)
	}
}
