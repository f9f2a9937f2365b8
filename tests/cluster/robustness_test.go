package cluster

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"skerry/internal/nshost"
	"skerry/tests/harness"
	"skerry/tests/history"
)

// apiOnly leaves a server its datastore and its API server.
var apiOnly = []string{"--disable-agent", "--disable-controller-manager", "--disable-scheduler"}

func TestRobustnessOnSQLite(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	startAPIOnly(t, h).WaitForLog(t, harness.ReadyLine)
	runOrdeal(t, []*harness.Host{h})
}

func TestRobustnessOnRaft(t *testing.T) {
	t.Parallel()
	first := harness.NewNetwork(t).NewHost(t, "server1")
	startAPIOnly(t, first, "--cluster-init").WaitForLog(t, harness.ReadyLine)
	servers := []*harness.Host{first, first.LAN.NewHost(t, "server2"), first.LAN.NewHost(t, "server3")}
	for _, h := range servers[1:] {
		startAPIOnly(t, h, (&harness.Cluster{Host: first}).JoinFlags(t)...).WaitForLog(t, harness.ReadyLine)
	}
	runOrdeal(t, servers)
}

func startAPIOnly(t *testing.T, h *harness.Host, flags ...string) *harness.Process {
	t.Helper()
	return h.Start(t, "skerry", slices.Concat([]string{"server"}, apiOnly, flags)...)
}

// An ordeal makes its choices from the seed alone, so a seed repeats its faults,
// though not what they interrupt.
type ordeal struct {
	random  *rand.Rand
	servers []*harness.Host
	// client is on neither side of a partition, so it can ask a server that is cut off.
	client *harness.Host
}

func runOrdeal(t *testing.T, servers []*harness.Host) {
	seed := robustnessSeed(t)
	o := &ordeal{random: rand.New(rand.NewPCG(seed, 0)), servers: servers, client: servers[0].LAN.NewHost(t, "client")}
	for _, h := range servers {
		h.Sync(t) // the test's own files
	}
	traffic := startTraffic(t, seed, o.client, servers)

	faults, end := []func(*testing.T){o.kill, o.partition, o.cutPower}, time.Now()
	if harness.InSuite("robustness") {
		faults, end = append(faults, o.freeze, o.blackOut), end.Add(3*time.Minute)
	}
	for again := true; again; again = time.Now().Before(end) {
		for _, i := range o.random.Perm(len(faults)) {
			o.wait(0, time.Second)
			faults[i](t)
			harness.Eventually(t, "writes and watches to resume", traffic.Progress())
		}
	}
	expectSoundHistory(t, traffic)
}

func robustnessSeed(t *testing.T) uint64 {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SKERRY_SEED"), fmt.Sprint(rand.Uint32())), 10, 64)
	if err != nil {
		t.Fatalf("SKERRY_SEED must be a whole number: %v", err)
	}
	t.Logf("SKERRY_SEED=%d", seed)
	return seed
}

// adminFrom is a client of one server, on any host of its network.
func adminFrom(t *testing.T, from, server *harness.Host) kubernetes.Interface {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(server.ReadFile(t, harness.Kubeconfig)))
	harness.Must(t, err)
	// With HTTP/2, requests would go on using a connection that has died.
	config.Host, config.QPS, config.NextProtos = "https://"+server.IP+":6443", -1, []string{"http/1.1"}
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		return from.DialContext(ctx, network, address)
	}
	client, err := kubernetes.NewForConfig(config)
	harness.Must(t, err)
	return client
}

func startTraffic(t *testing.T, seed uint64, from *harness.Host, servers []*harness.Host) *history.Traffic {
	t.Helper()
	var clients []rest.Interface
	for _, h := range servers {
		clients = append(clients, adminFrom(t, from, h).CoreV1().RESTClient())
	}
	traffic := history.Start(t.Context(), seed, clients)
	harness.Eventually(t, "writes and watches to begin", traffic.Progress())
	return traffic
}

func expectSoundHistory(t *testing.T, traffic *history.Traffic) {
	t.Helper()
	harness.Eventually(t, "a watch to be resumed", traffic.Resumed)
	var seen history.History
	harness.Eventually(t, "a last read", func() (err error) {
		seen, err = traffic.Finish(t.Context())
		return err
	})
	t.Log(seen)
	harness.Must(t, seen.Check())
}

func (o *ordeal) wait(least, most time.Duration) {
	time.Sleep(least + time.Duration(o.random.Int64N(int64(most-least))))
}

// victim is the leader two times in three.
func (o *ordeal) victim(t *testing.T, fault string) *harness.Host {
	i := 0
	if len(o.servers) > 1 {
		var names []string
		for _, h := range o.servers {
			names = append(names, h.Name)
		}
		i = slices.Index(names, o.servers[0].WaitForMembers(t, names...))
		if o.random.IntN(3) == 0 {
			i = (i + 1) % len(names)
		} else {
			fault += " the leader,"
		}
	}
	t.Log(fault, o.servers[i].Name)
	return o.servers[i]
}

func signalSkerry(t *testing.T, h *harness.Host, signal syscall.Signal) {
	t.Helper()
	all := hostProcesses(t, h, func(p nshost.Process) bool {
		args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID)) // it may have ended
		return strings.HasPrefix(string(args), "skerry\x00")
	})
	if len(all) < 2 {
		t.Fatalf("%s runs %v, want the node and control processes", h.Name, all)
	}
	for _, p := range all {
		if err := syscall.Kill(p.PID, signal); err != syscall.ESRCH {
			harness.Must(t, err)
		}
	}
}

func (o *ordeal) kill(t *testing.T) {
	h := o.victim(t, "kill")
	signalSkerry(t, h, syscall.SIGKILL)
	o.wait(0, 2*time.Second)
	startAPIOnly(t, h).WaitForLog(t, harness.ReadyLine)
}

// freeze leaves a leader that wakes up believing that it still leads.
func (o *ordeal) freeze(t *testing.T) {
	h := o.victim(t, "freeze")
	signalSkerry(t, h, syscall.SIGSTOP)
	o.wait(time.Second, 8*time.Second)
	signalSkerry(t, h, syscall.SIGCONT)
}

// partition parts a server from the others, or a lone one from its clients.
func (o *ordeal) partition(t *testing.T) {
	h := o.victim(t, "part")
	others := slices.DeleteFunc(slices.Clone(o.servers), func(other *harness.Host) bool { return other == h })
	if len(others) == 0 {
		others = append(others, o.client)
	}
	h.LAN.Partition(t, []*harness.Host{h}, others)
	o.wait(3*time.Second, 5*time.Second)
	if harness.InSuite("robustness") {
		o.wait(0, 8*time.Second) // often past the time after which a minority gives up
	}
	h.LAN.Heal(t)
}

func (o *ordeal) cutPower(t *testing.T) { o.powerCycle(t, o.victim(t, "cut the power of")) }

// blackOut leaves no server whose memory could make up for another's disk.
func (o *ordeal) blackOut(t *testing.T) {
	t.Log("cut the power of every server")
	o.powerCycle(t, o.servers...)
}

func (o *ordeal) powerCycle(t *testing.T, hosts ...*harness.Host) {
	cuts := make(chan error)
	for _, h := range hosts {
		go func() { cuts <- h.PowerCut() }()
	}
	for range hosts {
		harness.Must(t, <-cuts)
	}
	o.wait(0, 2*time.Second)
	var started []*harness.Process
	for _, h := range hosts {
		harness.Must(t, h.Boot())
		started = append(started, startAPIOnly(t, h))
	}
	for _, server := range started {
		server.WaitForLog(t, harness.ReadyLine)
	}
}
