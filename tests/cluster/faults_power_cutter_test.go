package cluster

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"skerry/internal/supervise"
	"skerry/tests/harness"
)

// cutter cuts the power inside activities. A moment is a number of writes to
// the host's disk: that does not depend on the machine's load, and puts the
// cuts where the disk changes.
type cutter struct {
	random *rand.Rand
	// spans has how many writes each activity took when it last ran to its end.
	spans map[string]int
	// want and made count cuts. untidy counts those that left a temporary file.
	want, made, untidy int
	// acknowledged are the API's writes, which must outlast every cut.
	acknowledged map[string]*corev1.ConfigMap
}

func newCutter(t *testing.T, seed uint64, cuts int) *cutter {
	x := &cutter{
		random: rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(t.Name()))))),
		spans:  map[string]int{}, want: cuts, acknowledged: map[string]*corev1.ConfigMap{},
	}
	t.Cleanup(func() {
		t.Logf("%d cuts fell inside the activity, and %d of them left temporary files", x.made, x.untidy)
	})
	return x
}

func (x *cutter) more() bool { return x.made < x.want }

// An activity begins some work, and returns what tells whether that has ended.
type activity func() (ended func() bool)

// during cuts the power at a random moment of an activity, and boots the host.
// It returns false, with no cut, if the activity ends first. So does the first
// of each name, which gives the measure.
func (x *cutter) during(t *testing.T, h *harness.Host, name string, begin activity) bool {
	t.Helper()
	writes, span := diskWrites(t, h), x.spans[name]
	first, moment := writes(), 1+int(x.random.Float64()*float64(span))
	ended, deadline := begin(), time.Now().Add(harness.Patience)
	for poll := 0; ; poll++ {
		now := writes() - first
		due := span > 0 && now >= moment
		if (due || poll%20 == 0) && ended() {
			x.spans[name] = max(writes()-first, 1)
			return false
		}
		if due {
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for the end of %s", name)
		}
		time.Sleep(time.Millisecond)
	}
	cutPowerAndBoot(t, h)
	x.made++
	left := temporaryFiles(h)
	if len(left) > 0 {
		x.untidy++
	}
	t.Logf("cut %d: %s, at write %d of about %d, left %q", x.made, name, moment, span, left)
	return true
}

// diskWrites returns a reader of the count of writes that the host's disk has completed.
func diskWrites(t *testing.T, h *harness.Host) func() int {
	var root unix.Stat_t
	harness.Must(t, unix.Stat(h.Path("/"), &root))
	file := fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(root.Dev), unix.Minor(root.Dev))
	return func() int {
		const writesCompleted = 4
		text, err := os.ReadFile(file)
		harness.Must(t, err)
		count, err := strconv.Atoi(strings.Fields(string(text))[writesCompleted])
		harness.Must(t, err)
		return count
	}
}

// logged ends an activity once a process has printed any of the texts.
func logged(t *testing.T, p *harness.Process, texts ...string) func() bool {
	return func() bool {
		running, log := p.Running(), p.Log(t)
		for _, text := range texts {
			if strings.Contains(log, text) {
				return true
			}
		}
		if !running {
			t.Fatalf("Skerry ended before it logged %q", texts)
		}
		return false
	}
}

// succeeded ends an activity with its command, which must not fail.
func succeeded(t *testing.T, command *harness.Process) func() bool {
	return func() bool {
		if !command.Running() && command.Wait(t) != 0 {
			t.Fatalf("the command failed: %s", command.Log(t))
		}
		return !command.Running()
	}
}

// amidWrites is during, while a client writes to the API.
func (x *cutter) amidWrites(t *testing.T, c *harness.Cluster, name string, begin activity) bool {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer cancel()
	writer.Go(func() {
		for ok := true; ok; ok = supervise.Sleep(ctx, 50*time.Millisecond) {
			if write, err := createConfigMap(ctx, c, name); err == nil {
				x.acknowledged[write.Name] = write
			}
		}
	})
	return x.during(t, c.Host, name, begin)
}

// restart starts a server after a cut. It must have every write, and no leftovers.
func (x *cutter) restart(t *testing.T, h *harness.Host, flags ...string) *harness.Cluster {
	t.Helper()
	return x.verify(t, h, h.Start(t, "skerry", append([]string{"server"}, flags...)...))
}

func (x *cutter) verify(t *testing.T, h *harness.Host, server *harness.Process) *harness.Cluster {
	t.Helper()
	c := reconnect(t, h, server)
	if len(x.acknowledged) > 0 {
		expectWrites(t, c, x.acknowledged)
	} else {
		_, err := createConfigMap(t.Context(), c, "after the cut")
		harness.Must(t, err)
	}
	expectNone(t, "temporary files", func() []string { return temporaryFiles(h) })
	return c
}

// reconnect is harness.Connect for a server that may be about to change its CAs.
func reconnect(t *testing.T, h *harness.Host, server *harness.Process) *harness.Cluster {
	t.Helper()
	server.WaitForLog(t, harness.ReadyLine)
	harness.Eventually(t, "the kubeconfig to work", func() error {
		config, err := clientcmd.RESTConfigFromKubeConfig([]byte(h.ReadFile(t, harness.Kubeconfig)))
		harness.Must(t, err)
		config.Dial = h.DialContext
		_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Namespaces().Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	return harness.Connect(t, h, server)
}

func expectNone(t *testing.T, what string, list func() []string) {
	t.Helper()
	harness.Eventually(t, "there to be no "+what, func() error {
		if found := list(); len(found) > 0 {
			return errors.New("\n" + strings.Join(found, "\n"))
		}
		return nil
	})
}
