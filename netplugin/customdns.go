package netplugin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/coredns/caddy/caddyfile"

	"skerry/internal/health"
	"skerry/internal/textfile"
	"skerry/internal/wire"
)

// zonePattern captures the name or address range in a server block's key.
var zonePattern = regexp.MustCompile(`^(?:dns://)?([\w.-]*|[[:xdigit:].:]+/\d+)(?::53)?,?$`)

// CustomDNS is what users add to the Corefile.
type CustomDNS struct{ overrides, servers string }

// ParseCustomDNS reads the data of the ConfigMap coredns-custom: *.override
// extends the main block, and *.server adds blocks.
func ParseCustomDNS(data map[string]string) (custom CustomDNS, err error) {
	for _, key := range slices.Sorted(maps.Keys(data)) {
		var text string
		switch {
		case strings.HasSuffix(key, ".override"):
			text, err = adapt(data[key], 1)
			custom.overrides += text
		case strings.HasSuffix(key, ".server"):
			text, err = adapt(data[key], 0)
			custom.servers += text
		}
		if err != nil {
			return CustomDNS{}, health.Problemf("correct it; until then DNS goes on as it was", "%s in kube-system/%s: %w", key, wire.CustomDNS, err)
		}
	}
	return custom, nil
}

// adapt moves server blocks to this node's address and port, and drops the
// plugins that suit only a CoreDNS with a process and a network of its own.
// depth is how many blocks the text is inside.
func adapt(text string, depth int) (string, error) {
	clean, err := textfile.Clean([]byte(text))
	if err != nil {
		return "", err
	}
	var out strings.Builder
	outer, dropping, zones := depth, false, 0
	for _, line := range tokenLines(string(clean)) {
		atPlugin := depth == 1
		for _, token := range line {
			if err := checkToken(token); err != nil {
				return "", err
			}
			if atPlugin && token == "{" {
				return "", errors.New("a block must open on its plugin's line")
			}
			if atPlugin {
				dropping = slices.Contains([]string{"bind", "health", "ready", "reload", "prometheus", "loop", "pprof"}, token)
			}
			before := depth
			if depth += map[string]int{"{": 1, "}": -1}[token]; depth < outer {
				return "", errors.New("it closes a block that it did not open")
			}
			switch atPlugin = before == 0 && token == "{"; {
			case atPlugin && zones == 0:
				return "", errors.New("a block has no zone")
			case atPlugin:
				fmt.Fprintf(&out, "{\nbind %s\n", wire.DNSAddress)
			case depth == 0 && token == "}":
				out.WriteString("\n}\n")
				dropping, zones = false, 0
			case before == 0:
				zone := zonePattern.FindStringSubmatch(token)
				if zone == nil || strings.Trim(token, ",") == "" {
					return "", fmt.Errorf("%q is not a zone for plain DNS on port 53", token)
				}
				fmt.Fprintf(&out, "%s:%d ", cmp.Or(zone[1], "."), wire.DNSPort)
				zones++
			case !dropping:
				out.WriteString(quote(token) + " ")
			}
		}
		if depth > 0 { // zones may go on in the next line
			out.WriteString("\n")
		}
	}
	if depth != outer || zones > 0 {
		return "", errors.New("a block is not closed, or a zone has none")
	}
	return out.String(), nil
}

// checkToken refuses what CoreDNS would read as something other than itself.
func checkToken(token string) error {
	switch {
	case token == "import":
		return errors.New("import has no files to read here; put their text in keys of their own")
	case strings.Contains(token, "{$") || strings.Contains(token, "{%"):
		return fmt.Errorf("%q would read the node's environment; write the value out", token)
	case !slices.Equal(slices.Concat(tokenLines(quote(token)+" next")...), []string{token, "next"}):
		return fmt.Errorf("%q has a stray quote or backslash", token)
	}
	return nil
}

func tokenLines(text string) (lines [][]string) {
	last := 0
	for tokens := caddyfile.NewDispenser("", strings.NewReader(text)); tokens.Next(); {
		if len(lines) == 0 || tokens.Line() > last {
			lines = append(lines, nil)
		}
		lines[len(lines)-1], last = append(lines[len(lines)-1], tokens.Val()), tokens.Line()+strings.Count(tokens.Val(), "\n")
	}
	return lines
}

func quote(token string) string {
	if token != "" && !strings.ContainsAny(token, `"#`) && !strings.ContainsFunc(token, unicode.IsSpace) {
		return token
	}
	return `"` + strings.ReplaceAll(token, `"`, `\"`) + `"`
}
