package routes

import (
	"cmp"
	"regexp"
	"strings"

	api "sigs.k8s.io/gateway-api/apis/v1"

	"skerry/netplugin/ingress"
)

// patterns checks the regular expressions of one rule.
type patterns struct{ bad *fault }

// check returns a pattern that compiles. A bad one gives way to one that takes
// all that it could have meant, so that no broader rule gets those requests.
func (p *patterns) check(text string) string {
	_, err := ingress.Pattern(text)
	if err == nil {
		return text
	}
	p.bad = cmp.Or(p.bad, faultf(api.RouteReasonUnsupportedValue, "%v, so its rule answers 500", err))
	return regexp.QuoteMeta(literalStart(text)) + ".*"
}

func (p *patterns) condition(name, value string, isPattern bool) ingress.Condition {
	if isPattern {
		value = p.check(value)
	}
	return ingress.Condition{Name: name, Value: value, Regexp: isPattern}
}

// literalStart is what every match of a pattern starts with, in any dialect.
func literalStart(text string) string {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '(':
			depth++
		case ')':
			depth--
		case '|':
			if depth <= 0 {
				return ""
			}
		}
	}
	text = strings.TrimPrefix(text, "^")
	end := strings.IndexAny(text+"$", `\.+*?()|[]{}^$`)
	start := []rune(text[:end])
	if len(start) > 0 && strings.IndexAny(text[end:], "*?{") == 0 {
		start = start[:len(start)-1] // it may be left out
	}
	return string(start)
}
