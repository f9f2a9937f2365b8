package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"skerry/internal/health"
)

// maxValues limits the length of a list.
const maxValues = 10_000

// value is a setting's text and where it came from.
type value struct {
	text   string
	origin string // "path:line", a flag or a variable
}

// loading is the state of one call of Load.
type loading struct {
	*Loader
	getenv   func(string) string
	settings *Settings
	known    []setting
	inFiles  map[string][]value
	chosen   map[string][]value // by setting, after precedence; defaults are absent
	warnings []string
}

// Load takes each setting from the first of these that has it: flags, config
// files, SKERRY_ variables, K3S_ variables, its default. It changes nothing on
// the host. Warnings are returned even with an error, which they may explain.
func (l *Loader) Load(getenv func(string) string) (s *Settings, warnings []string, err error) {
	s = &Settings{}
	ld := &loading{Loader: l, getenv: getenv, settings: s, known: definitions(s),
		inFiles: map[string][]value{}, chosen: map[string][]value{}}
	for _, step := range []func() error{l.checkDashes, ld.readFiles, ld.applyAll, ld.completeJoin, ld.completeNode, ld.completeCluster, ld.completeDatastore, ld.overLastRun} {
		if err := step(); err != nil {
			return nil, ld.warnings, err
		}
	}
	return s, ld.warnings, nil
}

func (l *loading) warnf(format string, args ...any) {
	l.warnings = append(l.warnings, fmt.Sprintf(format, args...))
}

func (l *loading) applyAll() error {
	for _, d := range l.known {
		if !d.appliesTo(l.role) {
			continue
		}
		l.chosen[d.name] = split(d, l.choose(d))
		apply := setting.apply
		if d.lack != nil {
			apply = l.answerLacked
		}
		if err := apply(d, l.chosen[d.name]); err != nil {
			return err
		}
	}
	return nil
}

func (l *loading) choose(d setting) []value {
	inFiles, filed := l.inFiles[d.name]
	if flagged := l.given[d.name].values; len(flagged) > 0 {
		l.warnIfDropped(d, inFiles, flagged)
		return flagged
	}
	if filed {
		return inFiles
	}
	for _, variable := range d.variables() {
		text := strings.TrimSpace(l.getenv(variable))
		if text == "" {
			continue
		}
		if d.into.shape != shapeArguments {
			return []value{{text, variable}}
		}
		var values []value
		for argument := range strings.FieldsSeq(text) {
			values = append(values, value{argument, variable})
		}
		return values
	}
	return nil
}

// warnIfDropped speaks up because k3s, against its manual, joins the two lists.
func (l *loading) warnIfDropped(d setting, inFiles, flagged []value) {
	if !d.into.shape.repeats() || d.lack != nil {
		return
	}
	kept := split(d, flagged)
	for _, v := range split(d, inFiles) {
		if !slices.ContainsFunc(kept, func(k value) bool { return k.text == v.text }) {
			l.warnf("%s: the --%s flag replaces this list. To have both, put all values in one place", v.origin, d.name)
			return
		}
	}
}

// variables lists the setting's environment variables, strongest first.
func (d setting) variables() []string {
	own := "SKERRY_" + strings.ToUpper(strings.ReplaceAll(d.name, "-", "_"))
	if d.k3s == "" {
		return []string{own}
	}
	return slices.Compact([]string{own, "SKERRY_" + d.k3s, "K3S_" + d.k3s})
}

// split separates a list's values at commas, trims values and drops empty ones.
func split(d setting, values []value) (items []value) {
	for _, v := range values {
		for part := range strings.FieldsFuncSeq(v.text, func(r rune) bool { return d.into.shape == shapeList && (r == ',' || r == '\n') }) {
			if part = strings.TrimSpace(part); part != "" {
				items = append(items, value{part, v.origin})
			}
			if len(items) > maxValues { // enough to be refused
				return items
			}
		}
	}
	return items
}

func (d setting) apply(values []value) error {
	if len(values) == 0 && d.def != "" {
		values = []value{{d.def, "default"}}
	}
	if len(values) > maxValues {
		return health.Problemf("shorten the list", "%s has more than %d values", values[0].label(d.name), maxValues)
	}
	for _, v := range values {
		if strings.ContainsFunc(v.text, unicode.IsControl) {
			return d.invalid(v, health.Problemf("write each value on a line of its own", "holds a line break or another control character"))
		}
		if strings.IndexAny(v.text, `"'“”‘’„«`) == 0 {
			return d.invalid(v, health.Problemf("remove the quotes", "a quotation mark is part of the value"))
		}
		if err := d.into.set(v.text); err != nil {
			return d.invalid(v, err)
		}
	}
	return nil
}

func (l *loading) answerLacked(d setting, values []value) error {
	if len(values) == 0 {
		return nil
	}
	v := values[0]
	if d.into.shape == shapeBool {
		if on, err := parseBool(v.text); err != nil {
			return d.invalid(v, err)
		} else if !on {
			return nil
		}
	}
	if d.lack.refused {
		return health.Problemf("remove the setting", "%s is not supported: %s", v.label(d.name), d.lack.reason)
	}
	l.warnf("%s is ignored: %s", v.label(d.name), d.lack.reason)
	return nil
}

func (d setting) invalid(v value, err error) error {
	if d.secret {
		return fmt.Errorf("%s: %w", v.label(d.name), err)
	}
	return fmt.Errorf("%s %.100q: %w", v.label(d.name), v.text, err)
}

// label names a setting as the user gave it.
func (v value) label(name string) string {
	if v.origin == "--"+name {
		return v.origin
	}
	return v.origin + ": " + name
}

// where labels a setting by the origin of its first value.
func (l *loading) where(name string) string {
	if values := l.chosen[name]; len(values) > 0 {
		return values[0].label(name)
	}
	return "the default " + name
}
