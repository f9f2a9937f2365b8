// Command portable finds code that would not compile, or would misalign an
// atomic, on 32-bit ARM. It reads dependencies' declarations from source, which
// takes seconds where compiling them for ARM takes many minutes.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
)

func main() {
	debug.SetGCPercent(400)
	problems, err := check(".", os.Args[1:])
	if err != nil {
		problems = append(problems, err.Error())
	}
	if len(problems) > 0 {
		fmt.Fprintf(os.Stderr, "On 32-bit ARM:\n%s\n", strings.Join(problems, "\n"))
		os.Exit(1)
	}
}

// listed is a package as `go list` describes it.
type listed struct {
	ImportPath string
	Dir        string
	GoFiles    []string
	ImportMap  map[string]string
	Module     struct{ Main bool }
}

func check(dir string, patterns []string) ([]string, error) {
	list := exec.Command("go", append([]string{"list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap,Module"}, patterns...)...)
	list.Dir, list.Stderr = dir, os.Stderr
	list.Env = append(os.Environ(), "GOOS=linux", "GOARCH=arm", "GOARM=7", "CGO_ENABLED=0")
	listing, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	c := checker{files: token.NewFileSet(), done: map[string]*types.Package{"unsafe": types.Unsafe}}
	// A package is listed after those that it imports.
	for packages := json.NewDecoder(bytes.NewReader(listing)); packages.More(); {
		var p listed
		if err := packages.Decode(&p); err != nil {
			return nil, err
		}
		if c.done[p.ImportPath] != nil {
			continue
		}
		if err := c.add(p); err != nil {
			return nil, err
		}
	}
	slices.Sort(c.problems)
	return c.problems, nil
}

type checker struct {
	files    *token.FileSet
	done     map[string]*types.Package
	problems []string
}

func (c *checker) add(p listed) error {
	var files []*ast.File
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(c.files, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	config := types.Config{
		Sizes:            types.SizesFor("gc", "arm"),
		IgnoreFuncBodies: !p.Module.Main,
		Importer:         importer{c.done, p.ImportMap},
		Error:            func(err error) { c.problems = append(c.problems, err.Error()) },
	}
	var info types.Info
	if p.Module.Main {
		info.Uses = map[*ast.Ident]types.Object{}
	}
	c.done[p.ImportPath], _ = config.Check(p.ImportPath, c.files, files, &info) // Error has seen them all
	for name, object := range info.Uses {
		if f, ok := object.(*types.Func); ok && strings.HasPrefix(f.FullName(), "sync/atomic.") && strings.HasSuffix(f.Name(), "64") {
			c.problems = append(c.problems, fmt.Sprintf("%s: atomic.%s panics on an unaligned word: use atomic.Int64 or atomic.Uint64", c.files.Position(name.Pos()), f.Name()))
		}
	}
	return nil
}

type importer struct {
	done    map[string]*types.Package
	renamed map[string]string
}

func (i importer) Import(path string) (*types.Package, error) {
	if p := i.done[cmp.Or(i.renamed[path], path)]; p != nil {
		return p, nil
	}
	return nil, errors.New("go list did not list it")
}
