package service

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"skerry/internal/config"
	"skerry/internal/health"
)

// Settings are what a service is started with.
type Settings struct {
	// Role is server or agent.
	Role string `json:"role"`
	// Flags each have the form --name=value, and hold no secret.
	Flags []string    `json:"flags"`
	Env   Environment `json:"-"`
}

// IsSecret reports whether a flag, such as --token, takes a token or a password.
func IsSecret(flag string) bool {
	return strings.HasPrefix(flag, "--") && slices.ContainsFunc([]string{"-token", "-datastore-endpoint", "s3-access-key", "s3-secret-key", "s3-proxy"},
		func(end string) bool { return strings.HasSuffix(flag, end) })
}

// ConfigRole is Role as the settings' loader takes it.
func (s Settings) ConfigRole() config.Role {
	if s.Role == "agent" {
		return config.RoleAgent
	}
	return config.RoleServer
}

func (s Settings) flagSet() (*pflag.FlagSet, *config.Loader) {
	flags := pflag.NewFlagSet(s.Role, pflag.ContinueOnError)
	flags.Usage = func() {}
	return flags, config.Register(flags, s.ConfigRole())
}

// Load returns what the service would make of these settings and the config files.
func (s Settings) Load() (loaded *config.Settings, warnings []string, err error) {
	flags, loader := s.flagSet()
	if err := flags.Parse(s.Flags); err != nil {
		return nil, nil, loader.FlagError(err)
	}
	return loader.Load(func(name string) string { return s.Env[name] })
}

// With returns these settings changed by an installer's arguments and
// environment. What is given replaces the same setting in any earlier form, what
// is given empty is removed, and the rest stays.
func (s Settings) With(args, environ []string) (Settings, error) {
	given := Environment{}
	for _, variable := range environ {
		if name, value, _ := strings.Cut(variable, "="); inherited(name) {
			given[name] = value
		}
	}
	next := Settings{Role: s.Role, Flags: slices.Clone(s.Flags), Env: Environment{}}
	maps.Copy(next.Env, s.Env)
	switch {
	case len(args) > 0 && (args[0] == "server" || args[0] == "agent"):
		next.Role, args = args[0], args[1:]
	case s.Role != "":
	case given["SKERRY_URL"]+given["K3S_URL"] != "":
		next.Role = "agent"
	default:
		next.Role = "server"
	}
	if s.Role != "" && s.Role != next.Role {
		return s, health.Problemf("run `skerry uninstall` first", "this machine is installed as %s, not as %s", s.Role, next.Role)
	}

	flags, loader := next.flagSet()
	values := map[string][]string{}
	if err := flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		values[flag.Name] = append(values[flag.Name], value)
		return nil
	}); err != nil {
		return s, loader.FlagError(err)
	}
	if flags.NArg() > 0 { // it is not quoted, for it may be half a token
		return s, health.Problemf("give server or agent first, then flags, and quote values with spaces", "an argument is neither the role nor a flag")
	}
	for _, arg := range args {
		if long, _, _ := strings.Cut(strings.TrimPrefix(arg, "-"), "="); len(long) > 1 && arg[0] == '-' && flags.Lookup(long) != nil {
			return s, health.Problemf("write --"+long, "-%s has only one dash", long)
		}
	}
	flags.VisitAll(func(flag *pflag.Flag) {
		if len(values[flag.Name]) > 0 || slices.ContainsFunc(config.Variables(flag.Name), func(name string) bool { _, is := given[name]; return is }) {
			next.forget(flag.Name)
		}
	})
	maps.Copy(next.Env, given)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		next.set(name, values[name])
	}
	maps.DeleteFunc(next.Env, func(_, value string) bool { return value == "" })
	// The same settings make the same unit, in whatever order they came.
	slices.SortStableFunc(next.Flags, func(a, b string) int { return strings.Compare(flagName(a), flagName(b)) })
	return next, next.checkText()
}

func flagName(flag string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
	return name
}

func (s *Settings) forget(name string) {
	s.Flags = slices.DeleteFunc(s.Flags, func(flag string) bool { return flagName(flag) == name })
	for _, variable := range config.Variables(name) {
		delete(s.Env, variable)
	}
}

// set turns a secret into a variable, because every user can read a unit.
func (s *Settings) set(name string, values []string) {
	for _, value := range values {
		if IsSecret("--" + name) {
			s.forget(name)
			s.Env[config.Variables(name)[0]] = value
		} else if value != "" {
			s.Flags = append(s.Flags, "--"+name+"="+value)
		}
	}
}

// checkText refuses what systemd would drop or change.
func (s Settings) checkText() error {
	for _, flag := range s.Flags {
		if !isPlain(flag) {
			return health.Problemf("write it on one line, in UTF-8", "--%s has a control character, or is not text", flagName(flag))
		}
	}
	for name, value := range s.Env {
		if !isPlain(strings.NewReplacer("\n", "", "\t", "").Replace(value)) {
			return health.Problemf("look for a stray carriage return", "%s has a control character, or is not text", name)
		}
	}
	return nil
}

func isPlain(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// Outranked returns a secret flag among args that a config file sets too. As a
// variable it would lose to the file, which a flag does not.
func (s Settings) Outranked(args []string) (flag string) {
	flags, _ := s.flagSet()
	_ = flags.ParseAll(args, func(f *pflag.Flag, value string) error { // With has parsed them
		if IsSecret("--"+f.Name) && value != "" && !sameLoad(s, Settings{Role: s.Role, Env: s.Env, Flags: append(slices.Clone(s.Flags), "--"+f.Name+"="+value)}) {
			flag = "--" + f.Name
		}
		return nil
	})
	return flag
}

func sameLoad(a, b Settings) bool {
	x, _, _ := a.Load()
	y, _, _ := b.Load()
	return reflect.DeepEqual(x, y)
}
