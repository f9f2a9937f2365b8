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
	Server   string
	Dir      string
	Disabled []string

	files map[string]*file
}

type file struct {
	name  string
	stamp stamp
	// refs are its objects, as last read without error.
	refs []ref
	// unreadable is set while it may have others.
	unreadable bool
	// invalid is what is wrong with its text, which is not parsed again until it changes.
	invalid error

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
	p := pass{f.API, f.Server, restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(f.API.Client.Discovery()))}
	type job struct {
		packed
		from *file
	}
	var jobs []job
	had := map[*file][]ref{}
	for _, file := range due {
		var objects []packed
		objects, had[file], file.problem = f.begin(ctx, p, file)
		for _, o := range objects {
			jobs = append(jobs, job{o, file})
		}
	}
	slices.SortStableFunc(jobs, func(a, b job) int { return rank(a.ref) - rank(b.ref) })
	for _, job := range jobs {
		limited, cancel := context.WithTimeout(ctx, objectTimeout)
		job.from.problem = cmp.Or(job.from.problem, p.apply(limited, job.from.name, job.packed))
		cancel()
	}
	wanted := f.wanted(due)
	for _, file := range due {
		if file.problem == nil {
			file.problem = f.prune(ctx, p, file, had[file], wanted)
		}
		if file.problem == nil {
			f.handOver(file, had[file])
			file.problem = p.record(ctx, file.name, file.refs)
		}
		if file.done = file.problem == nil; file.done && len(file.refs) > 0 {
			log.Infof("Applied the manifest %s", file.name)
		}
		file.tries, file.due = file.tries+1, time.Now().Add(file.backoff.Next())
	}
}

// wanted lists every file's objects. It peeks into files that have yet to
// settle, since an object may be on its way to one.
func (f *Folder) wanted(due []*file) (refs []ref) {
	for _, file := range f.files {
		refs = append(refs, file.refs...)
		if file.tries == 0 && !slices.Contains(due, file) {
			objects, _ := f.read(file) // its own turn reports the error
			for _, o := range objects {
				refs = append(refs, o.ref)
			}
		}
	}
	return refs
}

// prune spares what holds data while a file that it may have moved to cannot be read.
func (f *Folder) prune(ctx context.Context, p pass, from *file, had, wanted []ref) error {
	spared := slices.DeleteFunc(slices.Clone(had), func(r ref) bool { return !holdsData(r) || slices.Contains(wanted, r) })
	broken := slices.DeleteFunc(f.pending(), func(other *file) bool { return !other.unreadable })
	if len(spared) == 0 || len(broken) == 0 {
		return p.prune(ctx, from.name, had, wanted)
	}
	return cmp.Or(p.prune(ctx, from.name, had, slices.Concat(wanted, spared)), health.Problemf("correct or remove "+broken[0].name,
		"%s no longer has %s %s, which stays while another file cannot be read", from.name, spared[0].Kind, spared[0].Name))
}

// handOver has other files applied again if they have what this one dropped, which makes it theirs to prune.
func (f *Folder) handOver(from *file, had []ref) {
	dropped := slices.DeleteFunc(slices.Clone(had), func(r ref) bool { return slices.Contains(from.refs, r) })
	for _, other := range f.files {
		if slices.ContainsFunc(dropped, func(r ref) bool { return slices.Contains(other.refs, r) }) {
			other.done = false
		}
	}
}

func (f *Folder) read(file *file) (objects []packed, err error) {
	if disabledBy(f.Disabled, file.name) {
		return nil, nil
	}
	if file.invalid != nil {
		return nil, file.invalid
	}
	path := filepath.Join(f.Dir, file.name)
	text, err := readText(path)
	if err == nil {
		objects, err = pack(path, text)
		file.invalid = err
	}
	file.unreadable = err != nil
	return objects, err
}

// begin reads a file, and records its objects before they exist, so that a crash forgets none.
func (f *Folder) begin(ctx context.Context, p pass, file *file) (objects []packed, had []ref, err error) {
	if objects, err = f.read(file); err != nil {
		return nil, nil, err
	}
	if had, err = p.recorded(ctx, file.name); err != nil {
		return nil, nil, err
	}
	file.refs = nil
	all := slices.Clone(had)
	for _, o := range objects {
		if file.refs = append(file.refs, o.ref); !slices.Contains(all, o.ref) {
			all = append(all, o.ref)
		}
	}
	if len(all) > len(had) {
		if err := p.record(ctx, file.name, all); err != nil {
			return nil, nil, err
		}
	}
	return objects, had, nil
}
