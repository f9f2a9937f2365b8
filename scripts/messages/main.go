// Messages writes the tables of docs/troubleshooting.md from the problems that
// the running Skerry can report. With --check it only compares.
package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	page   = "docs/troubleshooting.md"
	marker = "<!-- `make messages` writes the rest. -->\n"
	blank  = "…"
)

// Commands and settings are left out: someone is there to read their errors.
var sections = []struct {
	title   string
	folders []string
}{
	{"Starting and the host", []string{"cmd/skerry/internal/daemon", "internal/datadir", "internal/host", "internal/supervise", "internal/disk", "internal/clock", "embed"}},
	{"Nodes and joining", []string{"agent", "internal/wire", "internal/gossip", "server/internal/join"}},
	{"Network", []string{"netplugin"}},
	{"Images", []string{"airgap/images", "internal/depot"}},
	{"Datastore and snapshots", []string{"datastore"}},
	{"Servers, keys and add-ons", []string{"server"}},
}

func main() {
	if err := run(slices.Contains(os.Args[1:], "--check")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(check bool) error {
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	text, _, _ := strings.Cut(string(old), marker)
	text += marker
	seen := map[string]bool{}
	for _, section := range sections {
		var rows []string
		for _, folder := range section.folders {
			found, err := rowsIn(folder)
			if err != nil {
				return err
			}
			for _, row := range found {
				if !seen[row] {
					seen[row], rows = true, append(rows, row)
				}
			}
		}
		slices.Sort(rows)
		text += "\n### " + section.title + "\n\n| Message | Fix |\n|-|-|\n" + strings.Join(rows, "")
	}
	if !check {
		return os.WriteFile(page, []byte(text), 0o644)
	}
	if text != string(old) {
		return errors.New(page + " is out of date: run `make messages`")
	}
	return nil
}

func rowsIn(folder string) (rows []string, err error) {
	err = filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			rows = append(rows, rowsOf(file)...)
		}
		return err
	})
	return rows, err
}

func rowsOf(file *ast.File) (rows []string) {
	named := map[string]ast.Expr{}
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Values) == 1 {
			named[spec.Names[0].Name] = spec.Values[0]
		}
	}
	for node := range ast.Preorder(file) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			continue
		}
		args := call.Args
		switch calledName(call) {
		case "Refusef":
			args = args[1:]
		case "Problemf":
		default:
			continue
		}
		// One that only passes on another's words has none to look up.
		if fix, cause := wording(args[0], named), verbs.ReplaceAllString(wording(args[1], named), blank); words.MatchString(cause) && words.MatchString(fix) {
			rows = append(rows, "| "+cell(cause)+" | "+cell(fix)+" |\n")
		}
	}
	return rows
}

var (
	verbs = regexp.MustCompile(`%[-+#.\d\[\]]*[a-z]`)
	words = regexp.MustCompile(`[a-z]{3}`)
	cell  = strings.NewReplacer("|", `\|`, "\n", " ", "<", `\<`).Replace
)

func calledName(call *ast.CallExpr) string {
	switch f := call.Fun.(type) {
	case *ast.SelectorExpr:
		return f.Sel.Name
	case *ast.Ident:
		return f.Name
	}
	return ""
}

// wording is an expression's text, with a blank for what is known only at run time.
func wording(e ast.Expr, named map[string]ast.Expr) string {
	switch e := e.(type) {
	case *ast.BasicLit:
		if text, err := strconv.Unquote(e.Value); err == nil {
			return text
		}
	case *ast.BinaryExpr:
		return wording(e.X, named) + wording(e.Y, named)
	case *ast.Ident:
		if value, ok := named[e.Name].(*ast.BasicLit); ok {
			return wording(value, nil)
		}
	case *ast.CallExpr:
		if calledName(e) == "Sprintf" {
			return verbs.ReplaceAllString(wording(e.Args[0], named), blank)
		}
	}
	return blank
}
