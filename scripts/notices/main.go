// Command notices writes the third-party notices to standard output. Standard
// input lists the linked packages, one a line, as tab-separated module path,
// version, module folder and package folder. scripts/notices.sh runs it.
package main

import (
	_ "embed"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

//go:embed LGPL-2.1.txt
var lgpl string

const preface = `# Third-party notices

Skerry's binary, with the programs embedded in it, contains the software below.
Each text appears once, after the list of what it applies to.
` + "`scripts/notices.sh`" + ` generates this file.

runc and pause are linked statically against the C libraries of the machine that
built them: the GNU C Library (https://www.gnu.org/software/libc/) and, for runc,
libseccomp (https://github.com/seccomp/libseccomp). Both are used unmodified under
the GNU Lesser General Public License 2.1. To use other versions of them, install
those and build Skerry from source.
`

// goLicenseModule carries the same licence files as Go itself, which some
// distributions leave out of GOROOT.
const goLicenseModule = "golang.org/x/sys"

var (
	legalName  = regexp.MustCompile(`(?i)^([a-z0-9]+[-_])*(licen[cs]es?|unlicense|copying|copyright|notices?|patents)([-_.].*)?$`)
	sourceName = regexp.MustCompile(`\.(go|sh|py|c|h|s|json|ya?ml|toml|proto|tmpl)$`)
)

func main() {
	if err := run(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "notices:", err)
		os.Exit(1)
	}
}

func run(in io.Reader, out io.Writer) error {
	listing, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	users := map[string][]string{tidy(lgpl): {"GNU C Library", "libseccomp"}} // by text
	for line := range strings.Lines(string(listing)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if len(fields) != 4 {
			return fmt.Errorf("want 4 tab-separated fields, got %q", line)
		}
		module, version, moduleDir, packageDir := fields[0], fields[1], fields[2], fields[3]
		files, err := legalFiles(moduleDir, packageDir)
		if err != nil {
			return err
		}
		if len(files) == 0 {
			return fmt.Errorf("%s %s has no licence file, so it cannot be shipped", module, version)
		}
		for _, name := range files {
			raw, err := os.ReadFile(filepath.Join(moduleDir, name))
			if err != nil {
				return err
			}
			text := tidy(string(raw))
			users[text] = append(users[text], fmt.Sprintf("%s %s (%s)", module, version, name))
			if module == goLicenseModule {
				users[text] = append(users[text], "Go's runtime and standard library")
			}
		}
	}
	_, err = io.WriteString(out, render(users))
	return err
}

// legalFiles lists the licences and notices from a package's folder up to its
// module's, relative to the latter. Code copied into a module brings its own.
func legalFiles(moduleDir, packageDir string) ([]string, error) {
	dir, err := filepath.Rel(moduleDir, packageDir)
	if err != nil {
		return nil, err
	}
	var files []string
	for ; ; dir = filepath.Dir(dir) {
		entries, err := os.ReadDir(filepath.Join(moduleDir, dir))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if name := entry.Name(); !entry.IsDir() && legalName.MatchString(name) && !sourceName.MatchString(name) {
				files = append(files, filepath.Join(dir, name))
			}
		}
		if dir == "." {
			return files, nil
		}
	}
}

// tidy drops the white space that would only make equal texts differ.
func tidy(text string) string {
	var lines []string
	for line := range strings.Lines(strings.ToValidUTF8(text, "\uFFFD")) {
		lines = append(lines, strings.TrimRight(line, " \t\f\r\n"))
	}
	return strings.Trim(strings.Join(lines, "\n"), "\n")
}

func render(users map[string][]string) string {
	// Texts that differ only in indentation and line breaks count as one.
	type section struct {
		text  string
		users []string
	}
	byWords := map[string]section{}
	for _, text := range slices.Sorted(maps.Keys(users)) {
		words := strings.Join(strings.Fields(text), " ")
		names := slices.Sorted(slices.Values(append(byWords[words].users, users[text]...)))
		byWords[words] = section{text, slices.Compact(names)}
	}
	var page strings.Builder
	page.WriteString(preface)
	for _, s := range slices.SortedFunc(maps.Values(byWords), func(a, b section) int { return slices.Compare(a.users, b.users) }) {
		fence := "```"
		for strings.Contains(s.text, fence) {
			fence += "`"
		}
		fmt.Fprintf(&page, "\n---\n\n- %s\n\n%stext\n%s\n%s\n", strings.Join(s.users, "\n- "), fence, s.text, fence)
	}
	return page.String()
}
