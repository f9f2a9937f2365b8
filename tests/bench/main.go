// Bench measures Skerry beside stock Kubernetes, and prints Markdown tables.
// docs/performance.md describes the method. Run it with `make bench`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"skerry/tests/harness"
)

// A subject is one Kubernetes distribution under test.
type subject struct {
	name       string
	kubeconfig string
	// programs are the machine's files and folders that it runs from.
	programs []string
	// install leaves the host as it would be just before the first start.
	install func(context.Context, *host) error
	// start returns once every process is launched.
	start func(context.Context, *host) error
}

// A cluster is Skerry on several hosts, which is compared with nothing.
type cluster struct {
	name    string
	measure func(ctx context.Context, binary string) ([]figure, error)
}

// method is what may vary in how subjects are measured.
type method struct {
	starts int
	settle time.Duration
}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run() error {
	var m method
	k3sBinary := flag.String("k3s", "", "also measure the k3s binary at this `path`")
	stockDir := flag.String("stock", ".cache/stock", "the `folder` that scripts/stock.sh filled")
	only := flag.String("only", "", "measure only the subject with this `name`: stock, skerry, k3s, agent, raft or addons")
	flag.DurationVar(&m.settle, "settle", 2*time.Minute, "how long to wait before reading memory; CPU and writes are then counted for half as long")
	flag.IntVar(&m.starts, "starts", 5, "how many starts, losses of the leader or rounds of load to take the median of")
	flag.Parse()
	if m.starts < 1 || m.settle < time.Second {
		return errors.New("-starts must be at least 1, and -settle at least 1s")
	}

	subjects := []subject{stock(absolute(*stockDir)), skerry(harness.SkerryBinary())}
	if *k3sBinary != "" {
		subjects = append(subjects, k3s(absolute(*k3sBinary)))
	}
	subjects = slices.DeleteFunc(subjects, func(s subject) bool { return *only != "" && s.name != *only })
	clusters := slices.DeleteFunc([]cluster{{"agent", m.measureAgents}, {"raft", m.measureRaft}, {"addons", m.measureAddons}},
		func(c cluster) bool { return *only != "" && c.name != *only })
	if len(subjects)+len(clusters) == 0 {
		return fmt.Errorf("-only %s: choose stock, skerry, agent, raft, addons, or k3s together with -k3s", *only)
	}
	for _, s := range subjects {
		for _, path := range s.programs {
			if _, err := os.Stat(path); err != nil {
				return fmt.Errorf("%s: %w; `make bench` provides all but k3s", s.name, err)
			}
		}
	}

	// Hosts outlive this process unless it removes them.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var results []result
	for _, s := range subjects {
		r, err := m.measure(ctx, s)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		results = append(results, r)
	}
	if len(results) > 0 {
		fmt.Println(table(results))
	}
	for _, c := range clusters {
		figures, err := c.measure(ctx, harness.SkerryBinary())
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		fmt.Println(figureTable(c.name, figures))
	}
	machine, err := describeMachine()
	if err != nil {
		return err
	}
	fmt.Printf("%s\nMedian of %d starts. Memory was read %v after the Service answered, and idle figures cover the next %v.\n",
		machine, m.starts, m.settle, m.idleWindow())
	return nil
}
