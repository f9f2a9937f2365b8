package service

import (
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func awkward(r *rand.Rand) (text string) {
	parts := []string{" ", "  ", "\t", "\n", `"`, "'", `\`, "$", "$HOME", "`", "%n", "#", ";", "=", "*", "é", "a"}
	for range 1 + r.IntN(8) {
		text += parts[r.IntN(len(parts))]
	}
	return text
}

func TestValuesSurviveTheFileAndTheShell(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		env := Environment{"A": awkward(r), "B": awkward(r)}
		if read, err := parseEnvironment(env.text()); err != nil || !maps.Equal(read, env) {
			t.Fatalf("wrote %q, read %q, %v", env, read, err)
		}
		if out, err := exec.Command("sh", "-c", env.text()+`printf %s "$A|$B"`).Output(); err != nil || string(out) != env["A"]+"|"+env["B"] {
			t.Fatalf("wrote %q, and the shell read %q, %v", env, out, err)
		}
	}
}

func TestEnvironmentAsPeopleEditIt(t *testing.T) {
	env, err := parseEnvironment("# note\n\n export A=one two  \r\nB = 'it''s' \n;x\nC=\n")
	if want := (Environment{"A": "one two", "B": "its", "C": ""}); err != nil || !maps.Equal(env, want) {
		t.Errorf("got %q, %v", env, err)
	}
	for text, want := range map[string]string{"A=1\nsecret\n": "line 2 sets no variable", "A='secret\n": "line 1: a quotation"} {
		if _, err := parseEnvironment(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzQuoting(f *testing.F) {
	for _, seed := range []string{"A=\"b\\\"\"\n#c", `a 'b c' "d\$" \` + "\n e", "A=b\\ \n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = Split(text)
		if words, err := Split(Quote(text) + " x"); err != nil || !slices.Equal(words, []string{text, "x"}) {
			t.Errorf("%q came back as %q, %v", text, words, err)
		}
		if env, err := parseEnvironment(text); err == nil {
			if again, err := parseEnvironment(env.text()); err != nil || !maps.Equal(env, again) {
				t.Errorf("%q came back as %q, %v", env, again, err)
			}
		}
	})
}

func TestRerunsKeepAndReplaceSettings(t *testing.T) {
	var s Settings
	for _, run := range []struct{ args, env, want string }{
		{"-t one --node-label a=1 --node-label b=2 --debug", "K3S_URL=https://a HOME=/root https_proxy=p",
			"agent --debug=true --node-label=a=1 --node-label=b=2 K3S_URL=https://a SKERRY_TOKEN=one https_proxy=p"},
		{"", "", "agent --debug=true --node-label=a=1 --node-label=b=2 K3S_URL=https://a SKERRY_TOKEN=one https_proxy=p"},
		{"--node-label c=3 -s https://b", "K3S_TOKEN=two https_proxy=", "agent --debug=true --node-label=c=3 --server=https://b K3S_TOKEN=two"},
		{"agent --debug= --node-label=", "SKERRY_URL=https://c", "agent K3S_TOKEN=two SKERRY_URL=https://c"},
	} {
		var err error
		if s, err = s.With(strings.Fields(run.args), strings.Fields(run.env)); err != nil {
			t.Fatal(err)
		}
		got := append([]string{s.Role}, s.Flags...)
		for _, name := range slices.Sorted(maps.Keys(s.Env)) {
			got = append(got, name+"="+s.Env[name])
		}
		if strings.Join(got, " ") != run.want {
			t.Fatalf("after %q with %q: got %q", run.args, run.env, got)
		}
	}
	for args, want := range map[string]string{
		"server": "installed as agent", "--tokn x": "unknown flag", "-debug": "one dash", "--token a b": "neither the role nor a flag",
		"--cluster-init": "not an agent's", "--node-name=\x01": "control character",
	} {
		if _, err := s.With(strings.Fields(args), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", args, err)
		}
	}
}

func TestASecretThatTheConfigFileWouldBeat(t *testing.T) {
	file := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(file, []byte("token: filed\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for token, want := range map[string]string{"filed": "", "other": "--token"} {
		args := []string{"--config", file, "--token", token}
		if s, err := (Settings{}).With(args, nil); err != nil || s.Outranked(args) != want {
			t.Errorf("%s: got %q, %v", token, s.Outranked(args), err)
		}
	}
}

func TestOptionsShapeTheService(t *testing.T) {
	plan := func(earlier Service, env Environment) (Service, error) {
		o, _, err := ReadOptions(func(name string) string { return env[name] })
		if err != nil {
			return Service{}, err
		}
		return o.Plan(earlier, Systemd, "/staged/skerry", o.Exec, nil)
	}
	s, err := plan(Service{}, Environment{
		"INSTALL_K3S_NAME": "no", "INSTALL_SKERRY_NAME": "lab", "INSTALL_K3S_TYPE": "exec", "INSTALL_K3S_BIN_DIR": "/opt/my bin",
		"INSTALL_K3S_SYSTEMD_DIR": "/lib/units", "INSTALL_K3S_EXEC": `--log '/a $b%"'`,
	})
	for range 2 {
		if unit := s.unit("/data"); err != nil || s.File() != "/lib/units/skerry-lab.service" || !s.OwnsBinary || !strings.Contains(unit, "Type=exec\n") ||
			!strings.Contains(unit, "ExecStart=\"/opt/my bin/skerry\" server \\\n\t\"--log=/a $$b%%\\\"\"\n") {
			t.Fatalf("got %+v, %v:\n%s", s, err, unit)
		}
		s, err = plan(s, Environment{"INSTALL_K3S_BIN_DIR": "/opt/my bin"})
	}
	if s, err = plan(s, Environment{"INSTALL_SKERRY_RESET": "true"}); err != nil || len(s.Flags) > 0 || s.OwnsBinary {
		t.Errorf("got %+v, %v", s, err)
	}
	for name, value := range map[string]string{"NAME": "../x", "TYPE": "forking", "EXEC": "'", "SKIP_START": "maybe", "WAIT": "soon", "BIN_DIR": "/a$b"} {
		if _, err := plan(Service{}, Environment{"INSTALL_K3S_" + name: value}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s=%s: %v", name, value, err)
		}
	}
}
