package doctor

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/paths"
)

func defaults() *config.Settings {
	return &config.Settings{
		Node:   config.Node{Snapshotter: "overlayfs"},
		Server: config.Server{Port: 6443},
		Cluster: config.Cluster{
			PodCIDRs:       []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")},
			ServiceCIDRs:   []netip.Prefix{netip.MustParsePrefix("10.43.0.0/16")},
			FlannelBackend: "vxlan",
		},
	}
}

func file(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }

// expect wants a single check in that state, whose words include the phrases.
func expect(t *testing.T, checks []Check, state string, phrases ...string) {
	t.Helper()
	if len(checks) != 1 || checks[0].State != state {
		t.Errorf("got %+v, want one check that is %s", checks, state)
		return
	}
	for _, phrase := range phrases {
		if !strings.Contains(checks[0].Detail+"\n"+checks[0].Fix, phrase) {
			t.Errorf("%+v does not say %q", checks[0], phrase)
		}
	}
}

func TestProblems(t *testing.T) {
	checks := []Check{{"swap", OK, "off", ""}, {"clock", Warning, "early", "set it"}, {"ports", Failed, "busy", "move it"}, {"disk", Failed, "noexec", "remount"}}
	warnings, err := problems(checks)
	if fmt.Sprint(warnings) != "[early. Fix: set it]" || fmt.Sprint(err) != "busy. Fix: move it\nnoexec. Fix: remount" {
		t.Errorf("got %v and %v", warnings, err)
	}
	if _, err := problems(checks[:2]); err != nil {
		t.Errorf("a warning stops the start: %v", err)
	}
	_, err = problems(append(checks, Check{"root", Failed, "not root", "sudo"}))
	if cause, fix := health.Explain(err); cause != "not root" || fix != "sudo" {
		t.Errorf("a user who is not root is told %q", err)
	}
}

func TestSystemChecks(t *testing.T) {
	expect(t, checkRoot(1000, true), Failed, "sudo")
	expect(t, checkRoot(0, true), OK, "limited")

	const heading = "Filename\tType\tSize\tUsed\tPriority\n"
	expect(t, checkSwap(fstest.MapFS{"proc/swaps": file(heading)}), OK, "off")
	expect(t, checkSwap(fstest.MapFS{"proc/swaps": file(heading + "/var/swap file 102396 0 -2\n")}), OK, "on;")

	built := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	expect(t, checkClock(time.Unix(5, 0), built), Warning, "1970-01-01", "before this binary was built")
	expect(t, checkClock(built, built), OK)

	expect(t, checkResolver(os.DevNull), OK, "no name servers")
	expect(t, checkResolver(filepath.Join(t.TempDir(), "missing")), Failed, "--resolv-conf")

	crun := []host.Runtime{{Name: "crun", Path: "/usr/bin/crun"}}
	expect(t, checkRuntimes(crun, config.Node{DefaultRuntime: "crun"}), OK, "/usr/bin/crun")
	expect(t, checkRuntimes(crun, config.Node{DefaultRuntime: "nvidia"}), Failed, "runc, crun")
}

func TestKernel(t *testing.T) {
	kernel := func(release, options string) host.Kernel {
		var text string
		for _, option := range strings.Fields(options) {
			text += "CONFIG_" + option + "=y\n"
		}
		return host.KernelIn(fstest.MapFS{"proc/sys/kernel/osrelease": file(release), "boot/config-" + release: file(text)})
	}
	const base = "NF_CONNTRACK SECCOMP_FILTER BRIDGE BRIDGE_NETFILTER VETH "
	s := defaults()
	expect(t, checkKernel(kernel("6.1.0", base+"OVERLAY_FS VXLAN"), s), OK, "vxlan")
	expect(t, checkKernel(kernel("6.1.0", ""), s), OK, "does not say")
	expect(t, checkKernel(kernel("4.9.337-tegra", ""), s), Warning, "4.19")
	expect(t, checkKernel(kernel("6.1.0", base+"OVERLAY_FS"), s), Failed, "lacks vxlan", "--flannel-backend=host-gw")
	expect(t, checkKernel(kernel("6.1.0", base+"VXLAN"), s), Failed, "--snapshotter=native")
	s.Node.Snapshotter, s.Cluster.FlannelBackend = "native", "host-gw"
	expect(t, checkKernel(kernel("6.1.0", base), s), OK)
	s.Cluster.FlannelBackend = "wireguard-native"
	expect(t, checkKernel(kernel("6.1.0", base), s), Failed, "CONFIG_WIREGUARD")
}

func TestDisk(t *testing.T) {
	expect(t, judgeVolume("/d", volume{free: 2 * gib, size: 8 * gib}, true), OK, "2.0 of 8.0 GiB")
	expect(t, judgeVolume("/d", volume{size: 8 * gib}, true), Warning, "full disk")
	expect(t, judgeVolume("/d", volume{readOnly: true}, true), Failed, "read-only")
	expect(t, judgeVolume("/d", volume{noExec: true}, true), Failed, "noexec")
	overlay := volume{free: gib, size: gib, overlay: true}
	expect(t, judgeVolume("/d", overlay, true), Failed, "overlayfs")
	expect(t, judgeVolume("/d", overlay, false), OK)

	dir := t.TempDir()
	if v, err := volumeOf(filepath.Join(dir, "not", "yet")); err != nil || v.size == 0 {
		t.Errorf("a folder yet to be made: %+v, %v", v, err)
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		t.Errorf("looking left %v behind (%v)", entries, err)
	}
	expect(t, checkDisk(&config.Settings{DataDir: os.DevNull}), Failed, "not a directory", "--data-dir")
}

func TestNeededPorts(t *testing.T) {
	s := defaults()
	check := func(role config.Role, want string) {
		t.Helper()
		if got := strings.ReplaceAll(join(neededPorts(s, role)), "/tcp", ""); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	check(config.RoleServer, "6443, 10257, 10259, 10250, 10053/udp, 10053, 10256, 8472/udp")
	check(config.RoleAgent, "10250, 10053/udp, 10053, 10256, 8472/udp")
	s.Node.KubeletArgs = []string{"port=1", "port=20250", "healthz-port=0", "read-only-port=9"}
	s.Node.KubeProxyArgs = []string{"healthz-bind-address=[::1]:20256", "metrics-bind-address=0.0.0.0"}
	s.Server.DisableScheduler, s.Cluster.FlannelBackend = true, "none"
	check(config.RoleServer, "6443, 10257, 20250, 10053/udp, 10053, 20256")
}

func TestBusyPortNamesItsHolder(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	for _, addr := range []net.Addr{listener.Addr(), socket.LocalAddr()} {
		at := netip.MustParseAddrPort(addr.String())
		p := port{network: addr.Network(), addr: at.Addr(), number: at.Port(), move: "--move-it"}
		expect(t, checkPorts(os.DirFS("/"), []port{p}), Failed, p.String(), fmt.Sprintf("(PID %d)", os.Getpid()), "--move-it")

		// With no process in sight, the port is ours only if our link exists.
		expect(t, checkPorts(fstest.MapFS{}, []port{p}), Failed, "the kernel")
		p.links = []string{"lo"}
		expect(t, checkPorts(fstest.MapFS{}, []port{p}), OK, "held by Skerry")
	}
}

func TestOnePortForTwoComponents(t *testing.T) {
	p := port{network: "tcp", addr: netip.MustParseAddr("127.0.0.1")}
	expect(t, checkPorts(fstest.MapFS{}, []port{p}), OK, "free")
	expect(t, checkPorts(fstest.MapFS{}, []port{p, p}), Failed, "both")
}

func TestFindHolder(t *testing.T) {
	link := func(target string) *fstest.MapFile {
		return &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(target)}
	}
	row := func(number uint16, state string, inode int) string {
		return fmt.Sprintf("   0: 00000000:%04X 00000000:0000 %s 00000000:00000000 00:00000000 00000000 0 0 %d 1 0 100 0\n", number, state, inode)
	}
	root := fstest.MapFS{
		"proc/net/tcp":   file("  sl  local_address rem_address   st\n" + row(10250, "0A", 1) + row(80, "01", 1) + row(80, "0A", 3)),
		"proc/net/tcp6":  file(row(6443, "0A", 2)),
		"proc/10/status": file("Name:\tskerry\nPPid:\t1\n"), "proc/10/fd/3": link(paths.RunLock), "proc/10/fd/4": link("socket:[1]"),
		"proc/11/status": file("Name:\texe\nPPid:\t10\n"), "proc/11/fd/4": link("socket:[2]"),
		"proc/12/status": file("Name:\tnginx\nPPid:\t1\n"), "proc/12/fd/4": link("socket:[3]"),
	}
	for number, want := range map[uint16]holder{10250: {"10", "skerry", true}, 6443: {"11", "exe", true}, 80: {"12", "nginx", false}, 22: {}} {
		if got := findHolder(root, port{network: "tcp", number: number}); got != want {
			t.Errorf("port %d: got %+v, want %+v", number, got, want)
		}
	}
}

func TestNetworks(t *testing.T) {
	prefix := netip.MustParsePrefix
	for name, c := range map[string]struct {
		backend string
		network network
		state   string
	}{
		"home network":        {"vxlan", network{prefix: prefix("192.168.1.0/24"), link: "eth0", subnet: true}, OK},
		"Wi-Fi hotspot":       {"vxlan", network{prefix: prefix("10.42.0.0/24"), link: "wlan0", subnet: true, uplink: true}, Failed},
		"inside Services":     {"vxlan", network{prefix: prefix("10.43.7.0/24"), link: "eth0", subnet: true}, Failed},
		"our bridge":          {"vxlan", network{prefix: prefix("10.42.0.0/24"), link: "cni0", subnet: true}, OK},
		"our Service route":   {"vxlan", network{prefix: prefix("10.43.0.0/16"), link: "skerry0"}, OK},
		"default route":       {"vxlan", network{prefix: prefix("0.0.0.0/0"), link: "eth0", gateway: true}, OK},
		"VPN's half":          {"vxlan", network{prefix: prefix("0.0.0.0/1"), link: "tun0", gateway: true}, OK},
		"route to an office":  {"vxlan", network{prefix: prefix("10.42.1.0/24"), link: "eth0", gateway: true}, Warning},
		"route to a peer":     {"host-gw", network{prefix: prefix("10.42.1.0/24"), link: "eth0", gateway: true}, OK},
		"another CNI's link":  {"none", network{prefix: prefix("10.42.0.7/32"), link: "cilium_host", subnet: true}, OK},
		"uplink, another CNI": {"none", network{prefix: prefix("10.42.0.0/24"), link: "eth0", subnet: true, uplink: true}, Failed},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := defaults().Cluster
			cluster.FlannelBackend = c.backend
			expect(t, judgeNetworks([]network{c.network}, cluster), c.state)
		})
	}
}

func TestEveryOverlappingSubnetIsRefused(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		second, bits := 36+random.IntN(12), 12+random.IntN(13)
		subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(second), 0, 1}), bits).Masked()
		shift := 16 - min(bits, 16)
		want := second>>shift == 42>>shift || second>>shift == 43>>shift
		// The kernel's own route to the subnet must not soften the verdict.
		checks := judgeNetworks([]network{{prefix: subnet, link: "eth0"}, {prefix: subnet, link: "eth0", subnet: true}}, defaults().Cluster)
		if got := checks[0].State == Failed; got != want {
			t.Fatalf("%s: got %+v", subnet, checks)
		}
	}
}
