// Swarm is many simulated agents in one process, for the benchmark. Each joins
// and connects with an agent's own code, and asks of the server what an agent
// with no pods does. It prints "up" whenever all are connected, and "down" when
// they no longer are.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	_ "k8s.io/kubernetes/pkg/kubelet/events" //nolint:depguard // a node states this module's version, so it must be linked

	"skerry/agent/internal/identity"
	"skerry/agent/internal/link"
	"skerry/internal/supervise"
	"skerry/internal/token"
	"skerry/internal/wire"
)

func main() {
	if err := run(); err != nil {
		log.Fatal("swarm: ", err)
	}
}

func run() error {
	server := flag.String("server", "", "the server's `host:port`")
	dir := flag.String("dir", "", "the `folder` for the agents' keys")
	count := flag.Int("agents", 1, "how many agents to be")
	flag.Parse()
	secret, err := token.Parse(os.Getenv("SKERRY_TOKEN"))
	if err != nil {
		return err
	}

	all, ctx := errgroup.WithContext(context.Background())
	agents := make([]*agent, *count)
	// The first range is set aside for benchmarks.
	address, loopback := netip.MustParseAddr("198.18.0.0"), netip.MustParseAddr("127.1.0.0")
	for i := range agents {
		address, loopback = address.Next(), loopback.Next()
		name := fmt.Sprint("simulated-", i)
		agents[i] = newAgent(loopback, link.Options{
			Server: *server, Token: &secret, Identity: identity.Dir(filepath.Join(*dir, name)),
			Node: wire.NodeRequest{Name: name, IPs: []netip.Addr{address}},
		})
		all.Go(func() error { return agents[i].run(ctx) })
	}
	for was := false; supervise.Sleep(ctx, 50*time.Millisecond); {
		if is := !slices.ContainsFunc(agents, func(a *agent) bool { return !a.connected() }); is != was {
			was = is
			fmt.Println(map[bool]string{true: "up", false: "down"}[is])
		}
	}
	return all.Wait()
}
