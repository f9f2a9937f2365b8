package config

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/paths"
)

// Loader gathers the settings of one command.
type Loader struct {
	// only is set for a command that takes some of the settings.
	only  func(name string) bool
	role  Role
	flags *pflag.FlagSet
	given map[string]*flagValue

	defaultFile string
	hostname    func() (string, error)
	machine     func() host.Machine
}

// configSetting names the file, so it is resolved before the others.
func configSetting() setting {
	return setting{name: "config", short: "c", def: paths.ConfigFile, into: target{placeholder: "path"},
		help: "Config file; the files in its .d folder are read after it"}
}

// Register defines the role's flags. Call Load once they are parsed.
func Register(flags *pflag.FlagSet, role Role) *Loader { return register(flags, role, nil) }

func register(flags *pflag.FlagSet, role Role, only func(string) bool) *Loader {
	l := &Loader{only: only, role: role, flags: flags, given: map[string]*flagValue{}, defaultFile: paths.ConfigFile, hostname: os.Hostname, machine: host.ThisMachine}
	for _, d := range append(definitions(&Settings{}), configSetting()) {
		if !d.appliesTo(role) {
			continue
		}
		help := d.help
		if d.into.shape.repeats() {
			help += " (repeatable)"
		}
		l.given[d.name] = &flagValue{setting: d}
		if only != nil && !only(d.name) {
			continue
		}
		flag := flags.VarPF(l.given[d.name], d.name, d.short, help)
		flag.Hidden = d.lack != nil
		if d.into.shape == shapeBool {
			flag.NoOptDefVal = "true"
		}
	}
	return l
}

// flagValue only collects text. Load parses it like that of any other source,
// and pflag gets no chance to quote a secret in an error.
type flagValue struct {
	setting setting
	values  []value
}

func (f *flagValue) Set(text string) error {
	if !f.setting.into.shape.repeats() {
		f.values = nil
	}
	f.values = append(f.values, value{text, "--" + f.setting.name})
	return nil
}

func (f *flagValue) String() string { return f.setting.def }

func (f *flagValue) Type() string { return f.setting.into.placeholder }

// checkDashes catches a long flag with one dash. k3s accepts those, while
// pflag would take -debug for -d with the value "ebug".
func (l *Loader) checkDashes() error {
	for _, flag := range l.given {
		for _, v := range flag.values {
			rest, _, _ := strings.Cut(v.text, "=")
			if name := flag.setting.short + rest; flag.setting.short != "" && rest != "" && l.given[name] != nil {
				return oneDash(name)
			}
		}
	}
	return nil
}

func oneDash(name string) error {
	return health.Problemf("write --"+name, "-%s has only one dash", name)
}

// FlagError adds a fix to pflag's error for an unknown flag, and returns any
// other error as it is.
func (l *Loader) FlagError(err error) error {
	const seeHelp = "see --help for the flags"
	var unknown *pflag.NotExistError
	if !errors.As(err, &unknown) {
		return err
	}
	name := unknown.GetSpecifiedName()
	if group := unknown.GetSpecifiedShortnames(); group != "" {
		if long, _, _ := strings.Cut(group, "="); l.flags.Lookup(long) != nil {
			return oneDash(long)
		}
		return health.Problemf(seeHelp, "unknown flag -%s", name)
	}
	if slices.ContainsFunc(definitions(&Settings{}), func(d setting) bool { return d.name == name }) {
		return health.Problemf("give it to the server", "--%s is not an agent's setting", name)
	}
	var known []string
	l.flags.VisitAll(func(f *pflag.Flag) { known = append(known, f.Name) })
	return health.Problemf(seeHelp, "unknown flag --%s%s", name, suggest(name, known, "--"))
}
