package service

import (
	"cmp"
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"skerry/internal/health"
)

// SystemdDir is where units go by default.
const SystemdDir = "/etc/systemd/system"

// Options are the installer's variables, less those that only the script needs.
type Options struct {
	// Exec comes before the installer's arguments.
	Exec                                                            []string
	Name, Type, BinDir, SystemdDir, Symlink                         string
	BinDirReadOnly, SkipEnable, SkipStart, SkipDoctor, ForceRestart bool
	// Reset forgets the earlier flags and variables.
	Reset bool
	Wait  time.Duration
}

// ReadOptions takes each variable under Skerry's prefix, or else under k3s's.
func ReadOptions(getenv func(string) string) (o Options, warnings []string, err error) {
	var errs []error
	get := func(name string) string {
		return strings.TrimSpace(cmp.Or(getenv("INSTALL_SKERRY_"+name), getenv("INSTALL_K3S_"+name)))
	}
	check := func(name string, ok bool, fix string) {
		if !ok {
			errs = append(errs, health.Problemf(fix, "INSTALL_SKERRY_%s (or INSTALL_K3S_%[1]s) is not valid", name))
		}
	}
	choice := func(name string, choices ...string) string {
		check(name, get(name) == "" || slices.Contains(choices, get(name)), "use one of "+strings.Join(choices, ", "))
		return get(name)
	}
	on := func(name string) bool {
		value := strings.ToLower(get(name))
		is := slices.Contains([]string{"true", "yes", "1"}, value)
		check(name, is || slices.Contains([]string{"", "false", "no", "0"}, value), "set it to true or false")
		return is
	}
	folder := func(name string) string {
		if get(name) == "" {
			return ""
		}
		// systemd runs no program with these in its path.
		check(name, filepath.IsAbs(get(name)) && isPlain(get(name)) && !strings.ContainsAny(get(name), `"'\$*?[`), `give a full path with none of " ' \ $ * ? [`)
		return filepath.Clean(get(name))
	}
	o = Options{
		Name: get("NAME"), Type: choice("TYPE", "notify", "exec", "simple"), Symlink: choice("SYMLINK", "skip", "force"),
		BinDir: folder("BIN_DIR"), SystemdDir: folder("SYSTEMD_DIR"), BinDirReadOnly: on("BIN_DIR_READ_ONLY"),
		SkipEnable: on("SKIP_ENABLE"), SkipStart: on("SKIP_START"), SkipDoctor: on("SKIP_DOCTOR"), ForceRestart: on("FORCE_RESTART"), Reset: on("RESET"),
	}
	check("NAME", regexp.MustCompile(`^[\w-]{0,64}$`).MatchString(o.Name), "use up to 64 letters, digits, dashes and underscores")
	o.Exec, err = Split(get("EXEC"))
	check("EXEC", err == nil, "close its quotation marks")
	o.Wait, err = time.ParseDuration(cmp.Or(get("WAIT"), "15m"))
	check("WAIT", err == nil && o.Wait >= 0, "give a time such as 30m, or 0 not to wait")
	for _, name := range []string{"SKIP_SELINUX_RPM", "SELINUX_WARN"} {
		if get(name) != "" {
			warnings = append(warnings, name+" is ignored: Skerry has no SELinux policy to install")
		}
	}
	return o, warnings, errors.Join(errs...)
}

// Plan returns the service that an installer's run makes of the earlier one.
// self is the running binary, which stays where it is unless a folder is named.
func (o Options) Plan(earlier Service, init Init, self string, args, environ []string) (s Service, err error) {
	s = earlier
	if o.Reset {
		s.Settings = Settings{Role: earlier.Role}
	}
	if s.Settings, err = s.With(args, environ); err != nil {
		return s, err
	}
	if s.Binary = self; o.BinDir != "" {
		s.Binary = filepath.Join(o.BinDir, "skerry")
	}
	if s.Binary != earlier.Binary || o.BinDirReadOnly {
		// Packages own /usr/bin.
		s.OwnsBinary = o.BinDir != "" && !o.BinDirReadOnly && (s.Binary != self || o.BinDir != "/usr/bin")
	}
	switch {
	case o.Name != "":
		s.Name = "skerry-" + o.Name
	case s.Name == "":
		s.Name = strings.TrimSuffix("skerry-"+s.Role, "-server")
	}
	if s.Init != init {
		s.Init, s.Dir = init, ""
	}
	if s.Dir = cmp.Or(o.SystemdDir, s.Dir, SystemdDir); init == OpenRC {
		s.Dir = "/etc/init.d"
	}
	s.Type = cmp.Or(o.Type, s.Type, "notify")
	return s, nil
}
