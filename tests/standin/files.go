package standin

import (
	"debug/elf"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"skerry/internal/ociimage"
	"skerry/tests/harness"
)

// Files is one layer of an image, by path.
type Files map[string]ociimage.File

// Copy returns a file of the machine, such as a program that a script has built.
// The path may be relative to the repository.
func Copy(t testing.TB, path string) ociimage.File {
	t.Helper()
	data, err := os.ReadFile(harness.InRepository(path))
	harness.Must(t, err)
	return ociimage.File{Data: data}
}

// Text returns a file that is not a program.
func Text(text string) ociimage.File { return ociimage.File{Data: []byte(text), Mode: 0o644} }

// Busybox is a small system around the machine's static busybox. Its shell runs
// its own applets, whatever else is on the PATH.
func Busybox(t testing.TB) Files {
	t.Helper()
	program, err := exec.LookPath("busybox")
	harness.Must(t, err)
	applets, err := exec.Command(program, "--list").Output()
	harness.Must(t, err)
	files := Files{
		"/etc/passwd": Text("root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/home:/bin/false\n"),
		"/etc/group":  Text("root:x:0:\nnogroup:x:65534:\n"),
		"/tmp":        {Mode: fs.ModeDir | fs.ModeSticky | 0o777},
	}
	for _, dir := range []string{"/home", "/root", "/var"} {
		files[dir] = ociimage.File{Mode: fs.ModeDir}
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		files["/bin/"+applet] = ociimage.File{Link: "busybox"}
	}
	files["/bin/busybox"] = Copy(t, program)
	return files
}

// Debian takes programs from what `scripts/debs.sh NAME` has unpacked, with the
// libraries that they load. It maps paths in the image to the programs' names.
func Debian(t testing.TB, name string, programs map[string]string) Files {
	t.Helper()
	root := harness.InRepository(".cache/debs/" + name)
	files := Files{}
	var add func(path, name string)
	add = func(path, name string) {
		if _, ok := files[path]; ok {
			return
		}
		source := find(t, root, name)
		files[path] = Copy(t, source)
		program, err := elf.Open(source)
		harness.Must(t, err)
		defer program.Close()
		libraries, err := program.ImportedLibraries()
		harness.Must(t, err)
		for _, library := range libraries {
			add("/lib/"+library, library)
		}
		if section := program.Section(".interp"); section != nil {
			text, err := io.ReadAll(section.Open())
			harness.Must(t, err)
			loader := strings.TrimRight(string(text), "\x00")
			add(loader, filepath.Base(loader))
		}
	}
	for path, name := range programs {
		add(path, name)
	}
	return files
}

func find(t testing.TB, root, name string) string {
	t.Helper()
	for _, dir := range []string{"bin", "sbin", "lib/*-linux-*"} {
		for _, prefix := range []string{"", "usr"} {
			// The pattern is valid.
			if found, _ := filepath.Glob(filepath.Join(root, prefix, dir, name)); len(found) > 0 {
				return found[0]
			}
		}
	}
	t.Fatalf("%s has no %s: give its package to scripts/debs.sh", root, name)
	return ""
}
