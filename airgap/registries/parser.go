package registries

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

// parser takes values out of YAML nodes and keeps the first mistake. A nil
// node is an absent value. Values are not quoted here, as they may be secret.
type parser struct {
	path     string
	warnings []string
	err      error
}

func (p *parser) fail(at *yaml.Node, fix, format string, args ...any) {
	if p.err == nil {
		p.err = health.Problemf(fix, "%s:%d: %s", p.path, at.Line, fmt.Sprintf(format, args...))
	}
}

func (p *parser) warn(line int, format string, args ...any) {
	p.warnings = append(p.warnings, fmt.Sprintf("%s:%d: %s", p.path, line, fmt.Sprintf(format, args...)))
}

// resolve follows an alias, and turns null into nil.
func resolve(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node == nil || node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" {
		return nil
	}
	return node
}

type pair struct{ key, value *yaml.Node }

// pairs returns a mapping's entries in order, those merged in with << last.
func (p *parser) pairs(node *yaml.Node, what string) []pair {
	if node = resolve(node); node == nil {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		p.fail(node, `write "key: value" lines, with a space after the colon and no dash in front`, "%s must be a mapping", what)
		return nil
	}
	var own, merged []pair
	seen := map[string]bool{}
	for kv := range slices.Chunk(node.Content, 2) {
		key, value := resolve(kv[0]), kv[1]
		switch {
		case key == nil || key.Kind != yaml.ScalarNode:
			p.fail(kv[0], "put the key in quotes", "a key in %s is not text", what)
		case key.ShortTag() == "!!merge":
			for _, source := range items(value) {
				merged = append(merged, p.pairs(source, what)...)
			}
		case seen[key.Value]:
			p.fail(key, "join the two entries", "%q appears twice in %s", key.Value, what)
		default:
			seen[key.Value], own = true, append(own, pair{key, value})
		}
	}
	for _, entry := range merged {
		if !seen[entry.key.Value] {
			seen[entry.key.Value], own = true, append(own, entry)
		}
	}
	return own
}

// fields returns a mapping's known values and warns of the others.
func (p *parser) fields(node *yaml.Node, what string, known ...string) map[string]*yaml.Node {
	values := map[string]*yaml.Node{}
	for _, entry := range p.pairs(node, what) {
		key := entry.key.Value
		if slices.Contains(known, key) {
			values[key] = resolve(entry.value)
			continue
		}
		// In {password:secret}, the whole text is a key.
		if i := strings.IndexAny(key, ":= "); i >= 0 {
			key = key[:i+1] + "..."
		}
		fix := "check its indentation; the keys here are " + strings.Join(known, ", ")
		if nearest := textfile.Nearest(key, known); nearest != "" {
			fix = fmt.Sprintf("did you mean %q?", nearest)
		}
		p.warn(entry.key.Line, "unknown key %q in %s is ignored. Fix: %s", key, what, fix)
	}
	return values
}

// items takes a lone value as a list of one.
func items(node *yaml.Node) []*yaml.Node {
	switch node = resolve(node); {
	case node == nil:
		return nil
	case node.Kind == yaml.SequenceNode:
		return node.Content
	}
	return []*yaml.Node{node}
}

// text returns a scalar as written, so that the password 0123 stays 0123.
func (p *parser) text(node *yaml.Node, what string) string {
	if node = resolve(node); node == nil {
		return ""
	}
	if node.Kind != yaml.ScalarNode || node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		p.fail(node, "put the value in quotes", "%s must be text", what)
	}
	return node.Value
}

func (p *parser) boolean(node *yaml.Node, what string) bool {
	switch strings.ToLower(strings.TrimSpace(p.text(node, what))) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off", "":
	default:
		p.fail(node, "write true or false", "%s is neither true nor false", what)
	}
	return false
}
