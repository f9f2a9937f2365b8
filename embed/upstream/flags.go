package upstream

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"skerry/internal/health"
	"skerry/internal/supervise"
)

// Flags is a component's command line, by flag name.
type Flags map[string]string

// Args returns Skerry's flags with the user's key=value pairs in their place.
// `key+=value` adds to Skerry's value, as do the lists that Skerry relies on.
func (f Flags) Args(user []string) []string {
	ours := maps.Clone(f)
	var theirs []string
	for _, pair := range user {
		key, value, hasValue := strings.Cut(pair, "=")
		key, adds := strings.CutSuffix(key, "+")
		if old := ours[key]; old != "" && (adds || key == "feature-gates" || key == "enable-admission-plugins") {
			ours[key] = old + "," + value
			continue
		}
		delete(ours, key)
		if hasValue {
			key += "=" + value
		}
		theirs = append(theirs, "--"+key)
	}
	var args []string
	for _, key := range slices.Sorted(maps.Keys(ours)) {
		args = append(args, "--"+key+"="+ours[key])
	}
	return append(args, theirs...)
}

// Value returns the last value that args give to a flag.
func Value(args []string, name string) string {
	for _, arg := range slices.Backward(args) {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			return value
		}
	}
	return ""
}

// Given returns the value that a user's key=value pairs give to a flag.
func Given(user []string, name string) string { return Value(Flags{}.Args(user), name) }

// Join formats a list as a flag's value.
func Join[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ",")
}

// Parse sets a component's options from args. setting is the Skerry flag
// through which users add to them.
func Parse(setting string, args []string, sets ...*pflag.FlagSet) (*pflag.FlagSet, error) {
	all := pflag.NewFlagSet(setting, pflag.ContinueOnError)
	all.SetOutput(io.Discard)
	all.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	for _, set := range sets {
		all.AddFlagSet(set)
	}
	if err := all.Parse(args); err != nil {
		return nil, Refused(setting, err)
	}
	return all, raiseVerbosity(Value(args, "v"))
}

// ParseNamed is Parse for a component that groups its flags.
func ParseNamed(setting string, args []string, sets cliflag.NamedFlagSets) error {
	_, err := Parse(setting, args, slices.Collect(maps.Values(sets.FlagSets))...)
	return err
}

// Refused explains that a component does not accept its options.
func Refused(setting string, err error) error {
	return supervise.BadSettings(health.Problemf("correct --"+setting, "%w", err))
}
