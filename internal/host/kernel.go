package host

import (
	"compress/gzip"
	"context"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Support says whether a kernel has a feature.
type Support int

// Many kernels publish neither their configuration nor a module list.
const (
	Unknown Support = iota
	Present
	Absent
)

// Kernel answers questions about the running kernel. It reads each source at
// most once, and only when needed.
type Kernel struct {
	Release string

	fsys                      fs.FS
	config, builtin, loadable func() string
}

// DetectKernel returns the running kernel.
func DetectKernel() Kernel { return KernelIn(rootFS()) }

// KernelIn returns the kernel that a root file system describes.
func KernelIn(fsys fs.FS) Kernel {
	release := read(fsys, "proc/sys/kernel/osrelease")
	modules := "lib/modules/" + release
	return Kernel{
		Release:  release,
		fsys:     fsys,
		config:   sync.OnceValue(func() string { return kernelConfig(fsys, release) }),
		builtin:  sync.OnceValue(func() string { return read(fsys, modules+"/modules.builtin") }),
		loadable: sync.OnceValue(func() string { return read(fsys, modules+"/modules.dep") }),
	}
}

func kernelConfig(fsys fs.FS, release string) string {
	if file, err := fsys.Open("proc/config.gz"); err == nil {
		defer file.Close()
		if unzipped, err := gzip.NewReader(file); err == nil {
			if text, err := io.ReadAll(unzipped); err == nil {
				return string(text)
			}
		}
	}
	return read(fsys, "boot/config-"+release)
}

// AtLeast reports whether the kernel is that version or later.
func (k Kernel) AtLeast(major, minor int) bool { return atLeast(k.Release, major, minor) }

// Supports looks for a feature by its configuration option, without CONFIG_,
// and by its module's name if it can be one.
func (k Kernel) Supports(option, module string) Support {
	if module != "" && (k.active(module) || listsModule(k.loadable(), module)) {
		return Present
	}
	config := k.config()
	listed := module != "" && k.builtin() != "" && k.loadable() != ""
	switch {
	case strings.Contains(config, "CONFIG_"+option+"=y"):
		return Present
	case listed: // even if it was built: distributions ship some modules in a separate package
		return Absent
	case config == "", strings.Contains(config, "CONFIG_"+option+"=m"):
		return Unknown
	default:
		return Absent
	}
}

// active reports whether a module is loaded or built in.
func (k Kernel) active(module string) bool {
	return exists(k.fsys, "sys/module/"+module) || listsModule(k.builtin(), module)
}

// listsModule searches a module index. File names may have - where module names have _.
func listsModule(index, module string) bool {
	return strings.Contains(index, "/"+module+".ko") || strings.Contains(index, "/"+strings.ReplaceAll(module, "_", "-")+".ko")
}

// LoadModules tries to load the modules that are neither loaded nor built in.
// It reports nothing: whatever needs a missing one fails with a better message.
func LoadModules(ctx context.Context, names ...string) {
	if missing := DetectKernel().toLoad(names); len(missing) > 0 {
		_, _ = Output(ctx, "modprobe", append([]string{"-q", "-a"}, missing...)...)
	}
}

func (k Kernel) toLoad(modules []string) []string {
	if !exists(k.fsys, "proc/modules") { // the kernel cannot load any
		return nil
	}
	return slices.DeleteFunc(slices.Clone(modules), k.active)
}

// atLeast compares the dotted numbers that begin a version such as 6.1.0-18-arm64.
func atLeast(version string, minimum ...int) bool {
	if end := strings.IndexFunc(version, func(r rune) bool { return r != '.' && (r < '0' || r > '9') }); end >= 0 {
		version = version[:end]
	}
	numbers := make([]int, len(minimum))
	for i, part := range strings.Split(version, ".") {
		if n, err := strconv.Atoi(part); err == nil && i < len(numbers) {
			numbers[i] = n
		}
	}
	return slices.Compare(numbers, minimum) >= 0
}
