package dev

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFreeSubnetAvoidsWhatIsTaken(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var taken []netip.Prefix
		for range random.IntN(20) {
			address := netip.AddrFrom4([4]byte{10, 213, byte(random.IntN(8)), byte(random.IntN(256))})
			taken = append(taken, netip.PrefixFrom(address, 16+random.IntN(17)).Masked())
		}
		subnet, err := freeSubnet(append(taken, netip.MustParsePrefix("0.0.0.0/0")))
		must(t, err)
		if slices.ContainsFunc(taken, subnet.Overlaps) {
			t.Fatalf("%s overlaps one of %v", subnet, taken)
		}
	}
	full := []netip.Prefix{netip.MustParsePrefix("10.213.0.0/16"), netip.MustParsePrefix("172.29.0.0/16")}
	if subnet, err := freeSubnet(full); err == nil {
		t.Errorf("got %s though all is taken", subnet)
	}
}

func TestArchiveName(t *testing.T) {
	for path, want := range map[string]string{
		"/tmp/app.tar":    "app.tar",
		"app.tar.zst":     "app.tar.zst.tar",
		".hidden.tar":     "hidden.tar",
		"my app\n(1).txt": "my-app-1-.txt.tar",
		"образ":           "image.tar",
	} {
		if got := archiveName(path); got != want {
			t.Errorf("archiveName(%q) = %q, want %q", path, got, want)
		}
	}
}

func TestDownLeavesWhatItDoesNotKnow(t *testing.T) {
	for name, file := range map[string]struct{ name, text, complaint string }{
		"newer format":   {stateFile, `{"version":3,"subnet":{}}`, "format 3"},
		"another's file": {stateFile, `{"nodes":3}`, "not the record"},
		"no record":      {"notes.txt", "mine", ""},
	} {
		t.Run(name, func(t *testing.T) {
			c := &Cluster{name: DefaultName, root: t.TempDir()}
			must(t, os.Mkdir(c.file(), 0o700))
			must(t, os.WriteFile(c.file(file.name), []byte(file.text), 0o600))
			existed, err := c.Down()
			if existed || (err == nil) != (file.complaint == "") || err != nil && !strings.Contains(err.Error(), file.complaint) {
				t.Errorf("Down returned %v, %v", existed, err)
			}
			if _, err := c.Up(t.Context(), func(o *Options) { o.Offline = true }); err == nil {
				t.Error("Up took the folder over")
			}
			if left, _ := filepath.Glob(c.file("*")); !slices.Equal(left, []string{c.file(file.name)}) {
				t.Errorf("the folder now holds %v", left)
			}
		})
	}
}

func TestForwardCarriesAReplyAfterTheRequestEnds(t *testing.T) {
	backend, err := listenOnLoopback(0)
	must(t, err)
	defer func() { _ = backend.Close() }()
	go func() {
		if conn, err := backend.Accept(); err == nil {
			request, _ := io.ReadAll(conn)
			_, _ = conn.Write(append([]byte("got "), request...))
			_ = conn.Close()
		}
	}()
	front, err := listenOnLoopback(backend.Addr().(*net.TCPAddr).Port) // busy, so it picks another
	must(t, err)
	defer func() { _ = front.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go forward(ctx, front, func() (string, error) { return backend.Addr().String(), nil })

	conn, err := net.DialTCP("tcp", nil, front.Addr().(*net.TCPAddr))
	must(t, err)
	defer func() { _ = conn.Close() }()
	_, err = io.WriteString(conn, "hello")
	must(t, err)
	must(t, conn.CloseWrite())
	if reply, err := io.ReadAll(conn); string(reply) != "got hello" {
		t.Errorf("got %q, %v", reply, err)
	}
}
