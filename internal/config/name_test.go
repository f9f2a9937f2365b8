package config

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"skerry/internal/host"
	"skerry/internal/paths"
)

func TestANodeKeepsItsName(t *testing.T) {
	const kept, membership = "d/node-name.json", "d/agent/membership.json"
	// The host is now edge-1, on the machine with the ID "here".
	on := func(host, machine string) files {
		return files{kept: fmt.Sprintf(`{"version": 1, "node": "first", "host": %q, "machine": {"id": %q}}`, host, machine)}
	}
	for name, c := range map[string]struct {
		in            input
		want, warning string
	}{
		"never started":             {want: "edge-1"},
		"renamed":                   {in: input{files: on("first", "here"), yaml: "token: a"}, want: "first"},
		"renamed to no node's name": {in: input{files: on("first", "here"), host: "_"}, want: "first"},
		"renamed, machine unknown":  {in: input{files: on("first", ""), yaml: "token: a"}, want: "first"},
		"a setting wins":            {in: input{files: on("first", "here"), yaml: "node-name: set"}, want: "set"},
		"a new machine":             {in: input{files: on("edge-1", "there"), yaml: "token: a"}, want: "first"},
		"a copy":                    {in: input{files: on("first", "there"), yaml: "token: a"}, want: "edge-1", warning: "is a copy of node first's"},
		"a copy that cannot join":   {in: input{files: on("first", "there")}, want: "first", warning: "may be a copy"},
		"emptied":                   {in: input{files: files{kept: "", membership: `{"node": "first"}`}}, want: "first"},
		"damaged":                   {in: input{files: files{kept: `{"node": "a b"}`, membership: "\x00"}}, want: "edge-1"},
	} {
		c.in.args = "--data-dir d"
		s, warnings, err := c.in.load(t)
		if err != nil || s.Node.Name != c.want || !strings.Contains(fmt.Sprint(warnings), c.warning) || c.warning == "" && len(warnings) > 0 {
			t.Errorf("%s: got %+v, %q, %v; want %s", name, s, warnings, err, c.want)
		}
	}
	if _, _, err := (input{args: "--data-dir d", files: files{kept: `{"version": 2}`}}).load(t); !strings.Contains(fmt.Sprint(err), "newer") {
		t.Errorf("a newer format gives %v", err)
	}
}

func TestANewBoardIsAdopted(t *testing.T) {
	s := &Settings{DataDir: paths.Data(t.TempDir()), Node: Node{Name: "first"}}
	must(t, os.WriteFile(keptNameFile(s.DataDir), []byte(`{"version": 1, "node": "first", "machine": {"id": "old", "board": "old"}}`), 0o600))
	must(t, KeepName(s, RoleAgent))
	kept, err := readKeptName(s.DataDir)
	must(t, err)
	equal(t, kept.Machine, host.ThisMachine())
}

func TestAHostWithNoName(t *testing.T) {
	for _, none := range []string{"", "(none)"} {
		name, err := hostName(func() (string, error) { return none, nil })
		must(t, err)
		equal(t, name, "localhost")
	}
}

func TestAFileOfOtherKeysIsRefused(t *testing.T) {
	_, warnings, err := input{yaml: strings.Repeat("a: b\n", maxKeys+1)}.load(t)
	if !strings.Contains(fmt.Sprint(err), "more than 1000 keys") || len(warnings) > 0 {
		t.Errorf("got %v and %d warnings", err, len(warnings))
	}
}
