// Package manifests applies the files in a folder, and prunes what they drop.
package manifests

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"

	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/server/internal/addon"
)

const (
	// Looking, unlike inotify, also sees into linked folders and network mounts.
	lookEvery = 2 * time.Second
	// settle is how long a file must be left alone before it is read.
	settle     = 500 * time.Millisecond
	quietTries = 3
	// objectTimeout keeps a webhook that hangs from holding up the rest.
	objectTimeout = 15 * time.Second
)

// Folder is a server's manifests.
type Folder struct {
	API      addon.API
	Dir      string
	Disabled []string

	files map[string]*file
}

type file struct {
	name  string
	stamp stamp
	// refs are its objects, as last read without error.
	refs []ref

	done    bool
	tries   int
	problem error
	due     time.Time
	backoff supervise.Backoff
}

// Run works until ctx ends.
func (f *Folder) Run(ctx context.Context, report func(error)) error {
	report(nil)
	f.files = map[string]*file{}
	for pause := time.Duration(0); supervise.Sleep(ctx, pause); {
		problems := []error{f.look()}
		if due := slices.DeleteFunc(f.pending(), func(file *file) bool { return time.Now().Before(file.due) }); len(due) > 0 {
			f.sync(ctx, due)
		}
		pause = lookEvery
		for _, file := range f.pending() {
			// The first tries often fail only for what another object is about to bring.
			if pause = min(pause, time.Until(file.due)); file.tries > quietTries {
				problems = append(problems, file.problem)
			}
		}
		report(health.Warning(health.Summarize("correct or remove each of these files", problems...)))
	}
	return nil
}

func (f *Folder) pending() []*file {
	files := slices.SortedFunc(maps.Values(f.files), func(a, b *file) int { return cmp.Compare(a.name, b.name) })
	return slices.DeleteFunc(files, func(file *file) bool { return file.done })
}

func (f *Folder) look() error {
	found, err := scan(f.Dir)
	maps.DeleteFunc(f.files, func(name string, _ *file) bool {
		_, still := found[name]
		return !still
	})
	for name, now := range found {
		if known := cmp.Or(f.files[name], &file{}); known.stamp != now {
			f.files[name] = &file{
				name: name, stamp: now, refs: known.refs,
				due: time.Now().Add(settle), backoff: supervise.Backoff{Min: 250 * time.Millisecond, Max: 30 * time.Second},
			}
		}
	}
	return err
}

// sync applies some files together, so that the order of their names does not matter.
func (f *Folder) sync(ctx context.Context, due []*file) {
	p := pass{f.API, restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(f.API.Client.Discovery()))}
	type job struct {
		Object
		from *file
	}
	var jobs []job
	had := map[*file][]ref{}
	for _, file := range due {
		var objects []Object
		objects, had[file], file.problem = f.begin(ctx, p, file)
		for _, o := range objects {
			jobs = append(jobs, job{o, file})
		}
	}
	slices.SortStableFunc(jobs, func(a, b job) int { return rank(a.Object) - rank(b.Object) })
	for _, job := range jobs {
		limited, cancel := context.WithTimeout(ctx, objectTimeout)
		job.from.problem = cmp.Or(job.from.problem, p.apply(limited, job.from.name, job.Object))
		cancel()
	}
	var wanted []ref
	for _, file := range f.files {
		wanted = append(wanted, file.refs...)
	}
	for _, file := range due {
		if file.problem == nil {
			file.problem = p.prune(ctx, file.name, had[file], wanted)
		}
		if file.problem == nil {
			file.problem = p.record(ctx, file.name, file.refs)
		}
		if file.done = file.problem == nil; file.done && len(file.refs) > 0 {
			log.Infof("Applied the manifest %s", file.name)
		}
		file.tries, file.due = file.tries+1, time.Now().Add(file.backoff.Next())
	}
}

// begin reads a file, and records its objects before they exist, so that a crash forgets none.
func (f *Folder) begin(ctx context.Context, p pass, file *file) (objects []Object, had []ref, err error) {
	if !disabledBy(f.Disabled, file.name) {
		if objects, err = read(filepath.Join(f.Dir, file.name)); err != nil {
			return nil, nil, err
		}
	}
	if had, err = p.recorded(ctx, file.name); err != nil {
		return nil, nil, err
	}
	file.refs = nil
	all := slices.Clone(had)
	for _, o := range objects {
		if file.refs = append(file.refs, refOf(o)); !slices.Contains(all, refOf(o)) {
			all = append(all, refOf(o))
		}
	}
	if len(all) > len(had) {
		if err := p.record(ctx, file.name, all); err != nil {
			return nil, nil, err
		}
	}
	return objects, had, nil
}
