package support

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	removed = "[removed]"
	// shortestSecret keeps a password such as "a" from blanking half of every word.
	shortestSecret = 4

	// Parts of the shapes.
	passwordName = `(?:password|passwd)`
	anyName      = `(?:password|passwd|token|secret|[_-]key|signature)`
	quotedValue  = `"(?:[^"\\\n]|\\.)+"|'[^'\n]+'`
)

// redactor removes the secrets that it knows, and what looks like one.
type redactor struct {
	known  *strings.Replacer
	shapes []*regexp.Regexp
}

func newRedactor(secrets []string) redactor {
	var forms []string
	for _, secret := range secrets {
		if quoted := strconv.Quote(secret); len(secret) >= shortestSecret {
			forms = append(forms, secret, quoted[1:len(quoted)-1], url.QueryEscape(secret), base64.StdEncoding.EncodeToString([]byte(secret)))
		}
	}
	// The longest first, or one secret inside another would leave the rest of that one.
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, removed)
	}
	r := redactor{known: strings.NewReplacer(pairs...)}
	// The first group stays, and so does the second if there is one.
	for _, shape := range []string{
		`(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\z)`,
		`(K10[0-9a-f]{64}::)\S+`,
		`(\b[a-z0-9]{6}\.)[a-z0-9]{16}\b`,
		`()\beyJ[\w-]+\.[\w-]+\.[\w-]*`,
		`(://)[^/\s:@]*(?::\S*)?(@)`,
		`(?i)(\b(?:bearer|basic) )[\w.~+/=-]{8,}`,
		// Commands from pods' specs, as the kubelet and containerd quote them.
		`(?i)((?:\b(?:cmd|args)|command)[=: ]\[|hook \(\[)(?:.*(\])|.*)`,
		`(command \\?").*(" timed out)`,
		// Inside a quoted text, such as a value of klog's.
		`(?i)(` + anyName + `(?:\\+")?[=:] *\\+")(?:\\\\(?:\\.|[^\\\n])|\\[^"\\\n]|[^"\\\n])+`,
		`(?i)(` + anyName + `"?(?:=|":\s*))(?:` + quotedValue + `|[^\s&"',{\[\\][^\s&"',{\[]*)`,
		`(?i)(` + passwordName + `:[ \t]*|--[\w-]*` + passwordName + `[ \t]+)(?:` + quotedValue + `|\S+)`,
		// Messages use the other names in sentences, so these take only a last word, or a long one.
		`(?im)(` + anyName + `:[ \t]+)(?:` + quotedValue + `|\S+\r?$)`,
		`(?i)(--[\w-]*` + anyName + `[ \t]+)(?:` + quotedValue + `|[^\s-]\S{7,})`,
	} {
		r.shapes = append(r.shapes, regexp.MustCompile(shape))
	}
	return r
}

func (r redactor) clean(text string) string {
	text = r.known.Replace(text)
	for _, shape := range r.shapes {
		text = shape.ReplaceAllString(text, "${1}"+removed+"${2}")
	}
	return text
}
