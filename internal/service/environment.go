package service

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

// Environment is a service's variables.
type Environment map[string]string

// inherited reports whether the installer hands one of its own variables to the service.
func inherited(name string) bool {
	is, _ := regexp.MatchString(`^((SKERRY|K3S|CONTAINERD)_\w+|(?i:(http|https|all|no)_proxy)|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN))$`, name) // the pattern is valid
	return is
}

// readEnvironment reads a file that people may have edited. A missing one is empty.
func readEnvironment(path string) (Environment, error) {
	text, err := textfile.Read(path, 1<<20)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	env, err := parseEnvironment(string(text))
	if err != nil {
		return nil, health.Problemf(`write each line as NAME="value"`, "%s: %w", path, err)
	}
	return env, nil
}

func parseEnvironment(text string) (Environment, error) {
	assignment := regexp.MustCompile(`^(?:export +)?([A-Za-z_]\w*)[ \t]*=[ \t]*`)
	env := Environment{}
	for rest := strings.TrimSpace(text); rest != ""; rest = strings.TrimSpace(rest) {
		if rest[0] == '#' || rest[0] == ';' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		line := 1 + strings.Count(text[:strings.LastIndex(text, rest)], "\n")
		start := assignment.FindStringSubmatch(rest)
		if start == nil {
			return nil, fmt.Errorf("line %d sets no variable", line)
		}
		raw := rest[len(start[0]):]
		value, after, err := cutWord(raw, "\r\n")
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		raw = raw[:len(raw)-len(after)]
		env[start[1]], rest = strings.TrimSuffix(value, raw[len(strings.TrimRight(raw, " \t")):]), after
	}
	return env, nil
}

func (e Environment) text() string {
	var b strings.Builder
	b.WriteString("# The variables of Skerry's service. The installer keeps those that you add.\n")
	for _, name := range slices.Sorted(maps.Keys(e)) {
		b.WriteString(name + "=" + Quote(e[name]) + "\n")
	}
	return b.String()
}
