package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/nshost"
	"skerry/tests/harness"
)

// A dimension is a way in which a cluster grows. It is measured at two sizes.
type dimension struct {
	unit string
	// given is the part of either size that every server has.
	small, given int
	// flags are the server's, at either size.
	flags []string
	grow  func(g *grown, ctx context.Context, size int) error
	rows  []row
}

const growthFactor = 10

var (
	linear = atMostTimes(growthFactor)

	writing    = work("Writing them from 16 clients")
	listing    = work("Listing them in pages of 500")
	restarting = work("Restart to a list")
	starting   = work("All running")
	stopping   = work("All deleted")
	joining    = work("All joining at once")
	asking     = work("A call through every tunnel")
	returning  = work("Restart to all reconnected")
)

const (
	grownMemory  measure = "Memory at rest, MiB"
	addedMemory  measure = "Memory above the empty server's, MiB"
	restingCPU   measure = "CPU at rest, % of a core"
	restingWrite measure = "Disk writes at rest, KiB/min"
	fillRate     measure = "Writes a second"
	storeSize    measure = "Datastore files, MiB"
)

var atRest = []row{{measure: grownMemory}, {addedMemory, linear}, {restingCPU, linear}, {restingWrite, linear}}

func dimensions() []dimension {
	return []dimension{
		{"objects", 10_000, 0, nil, (*grown).objects, slices.Concat(writing.rows(), []row{{measure: fillRate}}, listing.rows(), restarting.rows(), []row{{storeSize, linear}}, atRest)},
		{"pods", 11, 1, nil, (*grown).pods, slices.Concat(starting.rows(), stopping.rows(), atRest)},
		// The default range has subnets for 256 nodes.
		{"agents", 50, 0, []string{"--cluster-cidr=10.48.0.0/14"}, (*grown).agents, slices.Concat(joining.rows(), asking.rows(), returning.rows(), atRest)},
	}
}

// sizes are smaller for a quick look, where that saves much.
func (d dimension) sizes(m method) (small, large int) {
	small = d.small
	if m == quick && small >= 50 {
		small /= growthFactor
	}
	return small, small * growthFactor
}

func (d dimension) column(size int) string { return fmt.Sprint(size, " ", d.unit) }

func (d dimension) table(m method) table {
	small, large := d.sizes(m)
	rows := slices.Clone(d.rows)
	for i := range rows {
		if rows[i].target == linear {
			rows[i].limit = float64(large-d.given) / float64(small-d.given)
		}
	}
	return table{base: d.column(small), ours: d.column(large), rows: rows}
}

func (d dimension) job(size int) job {
	return job{"growth", fmt.Sprint(d.unit, "-", size), d.column(size), func(t *trial, ctx context.Context) error {
		t.window = min(t.window, time.Minute)
		return withServer(ctx, skerry(harness.SkerryBinary(), d.flags...), func(srv *server) error {
			empty, err := t.settledMemory(ctx, srv.host, srv.works)
			if err != nil {
				return err
			}
			return d.grow(&grown{t, srv, empty}, ctx, size)
		})
	}}
}

// work is measured in wall time and in the CPU time of the server's host.
type work string

func (w work) wall() measure { return measure(w + ", s") }
func (w work) cpu() measure  { return measure(w + ", CPU s") }
func (w work) rows() []row   { return []row{{w.wall(), linear}, {w.cpu(), linear}} }

// grown is a server that is being grown.
type grown struct {
	*trial
	srv   *server
	empty memory
}

// time has the machine to itself for prepare, if given, and then do.
func (g *grown) time(w work, prepare, do func() error) (spent cost, err error) {
	err = g.busy(func() error {
		if prepare != nil {
			if err := prepare(); err != nil {
				return err
			}
		}
		spent, err = costOf(g.srv.host, do)
		return err
	})
	if err != nil {
		return spent, fmt.Errorf("%s: %w", w, err)
	}
	g.record(w.wall(), spent.wall.Seconds())
	g.record(w.cpu(), spent.cpu.Seconds())
	return spent, nil
}

func (g *grown) measureRest(ctx context.Context, works func(context.Context) error) error {
	// The rates cover the end of the wait for the memory.
	if err := g.rest(ctx, g.settle-g.window); err != nil {
		return err
	}
	rates, errRates := g.countIdle(ctx, g.srv.host)
	held, errHeld := readMemory(g.srv.host)
	if err := errors.Join(errRates, errHeld, works(ctx)); err != nil {
		return err
	}
	g.record(grownMemory, held.anonymous)
	g.record(addedMemory, held.anonymous-g.empty.anonymous)
	g.record(restingCPU, rates.cpuPercent)
	g.record(restingWrite, rates.kibPerMinute)
	return nil
}

func (g *grown) pods(ctx context.Context, size int) error {
	// The web pod is the first.
	if _, err := g.time(starting, nil, func() error { return g.srv.runPods(ctx, size-1) }); err != nil {
		return err
	}
	resting := g.measureRest(ctx, g.srv.works)
	_, err := g.time(stopping, nil, func() error { return g.srv.deletePods(ctx) })
	return errors.Join(resting, err)
}

func (g *grown) objects(ctx context.Context, size int) error {
	clients, err := g.srv.newClients(ctx)
	if err != nil {
		return err
	}
	spent, err := g.time(writing, nil, func() error {
		_, err := load(clients, upTo(size), createObject(ctx, metav1.NamespaceDefault, "object"))
		return err
	})
	if err != nil {
		return err
	}
	g.record(fillRate, float64(size)/spent.wall.Seconds())
	if err := g.measureRest(ctx, g.srv.works); err != nil {
		return err
	}
	bytes, sizing := sizeOf(g.srv.Path("/var/lib/skerry/server/db"))
	if sizing == nil {
		g.record(storeSize, float64(bytes)/(1<<20))
	}
	_, paging := g.time(listing, nil, func() error { return g.srv.listInPages(ctx, size) })
	_, err = g.time(restarting, func() error { return g.srv.stop(ctx) }, func() error {
		if err := g.srv.startAgain(ctx); err != nil {
			return err
		}
		return listObjects(ctx, g.srv.client, metav1.NamespaceDefault, size)
	})
	return errors.Join(sizing, paging, err)
}

func sizeOf(dir string) (bytes int64, err error) {
	err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			bytes += info.Size()
		}
		return err
	})
	return bytes, err
}

func (s *server) listInPages(ctx context.Context, expected int) error {
	for options := (metav1.ListOptions{Limit: listLength}); ; {
		page, err := s.client.CoreV1().ConfigMaps(metav1.NamespaceDefault).List(ctx, options)
		if err != nil {
			return err
		}
		if expected -= len(page.Items); page.Continue == "" {
			break
		}
		options.Continue = page.Continue
	}
	if expected > 0 {
		return fmt.Errorf("%d objects are missing", expected)
	}
	return nil
}

// stop ends Skerry as a service manager would.
func (s *server) stop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	signalled := false
	return poll(ctx, "Skerry to stop", func() error {
		return eachProcess(s.host, func(p nshost.Process) error {
			if len(p.Args) < 2 || p.Args[1] != "server" {
				return nil
			}
			if !signalled {
				signalled = syscall.Kill(p.PID, syscall.SIGTERM) == nil
			}
			return errors.New("it still runs")
		})
	})
}

func (s *server) startAgain(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*harness.Patience)
	defer cancel()
	if err = s.start(ctx, s.host); err == nil {
		s.client, err = s.connect(ctx, s.kubeconfig)
	}
	return err
}
