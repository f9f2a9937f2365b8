// Bench measures Skerry beside stock Kubernetes, and how Skerry grows.
// docs/performance.md describes the method. Run it with `make bench`.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"skerry/tests/harness"
)

// method is what may vary in how subjects are measured.
type method struct {
	// starts and rounds are how many samples make a median.
	starts, rounds int
	// warmUp keeps speeds from being measured in a mode that only a start has.
	warmUp time.Duration
	// settle comes before each reading of memory, and window is what idle rates cover.
	settle, window time.Duration
}

var (
	full  = method{starts: 5, rounds: 3, warmUp: 20 * time.Second, settle: 2 * time.Minute, window: 10 * time.Minute}
	quick = method{starts: 1, rounds: 1, warmUp: 2 * time.Second, settle: 20 * time.Second, window: 20 * time.Second}
)

func (m method) String() string {
	return fmt.Sprintf("Medians of %d starts and %d rounds. Memory was read after %v at rest, and idle rates cover the next %v.",
		m.starts, m.rounds, m.settle, m.window)
}

func main() {
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run() error {
	k3sBinary := flag.String("k3s", "", "also measure the k3s binary at this `path`")
	stockDir := flag.String("stock", ".cache/stock", "the `folder` that scripts/stock.sh filled")
	phases := flag.String("phase", "timed,idle,extra,download", "the `phases` to run, in order: any of these, or growth, or none to print the results so far")
	only := flag.String("only", "", "run only the jobs whose names match this `pattern`")
	out := flag.String("out", "", "the `folder` of results to add to; by default one in .cache/bench, named for the binary's hash")
	isQuick := flag.Bool("quick", false, "take a quick look, whose figures cannot be compared with the manual's")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	}

	subjects := []subject{stock(absolute(*stockDir), payload()), skerry(harness.SkerryBinary())}
	if *k3sBinary != "" {
		subjects = append(subjects, k3s(absolute(*k3sBinary)))
	}
	m, suffix := full, ""
	if *isQuick {
		m, suffix = quick, "-quick"
	}
	chosen, err := choose(allJobs(m, subjects), strings.Split(*phases, ","), *only)
	if err != nil {
		return err
	}
	hash, err := hashFile(harness.SkerryBinary())
	if err != nil {
		return fmt.Errorf("%w; `make bench` builds it", err)
	}
	dir := cmp.Or(*out, filepath.Join(".cache/bench", hash[:12]+suffix))
	r, err := openResults(dir, m)
	if err != nil {
		return err
	}

	// Hosts outlive this process unless it removes them.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, jobs := range chosen {
		err = errors.Join(err, runPhase(ctx, jobs, m, hash, r))
	}
	fmt.Print(r.tables())
	log.Printf("The results, their tables and the plot are in %s", dir)
	return errors.Join(err, r.save())
}

// choose returns the jobs of each phase.
func choose(all []job, phases []string, only string) (chosen [][]job, err error) {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	if slices.Equal(phases, []string{"none"}) {
		return nil, nil
	}
	var names []string
	for _, phase := range phases {
		jobs := slices.DeleteFunc(slices.Clone(all), func(j job) bool { return j.phase != phase })
		if len(jobs) == 0 {
			return nil, fmt.Errorf("-phase %q: choose timed, idle, extra, download, growth or none", phase)
		}
		for _, j := range jobs {
			names = append(names, j.name)
		}
		if jobs = slices.DeleteFunc(jobs, func(j job) bool { return !pattern.MatchString(j.name) }); len(jobs) > 0 {
			chosen = append(chosen, jobs)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("-only %s matches none of: %s", only, strings.Join(names, ", "))
	}
	return chosen, nil
}
