package registries

import (
	"errors"
	"io/fs"
	"maps"
	"slices"

	"skerry/internal/textfile"
)

const maxFileSize = 1 << 20

// Load reads a registries.yaml; a missing file is an empty one. With
// disableDefaultEndpoint, a registry that has mirrors is never itself asked.
// Warnings are about settings that have no effect.
func Load(path string, disableDefaultEndpoint bool) (c *Config, warnings []string, err error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	return parse(path, text, disableDefaultEndpoint)
}

func parse(path string, text []byte, disableDefault bool) (*Config, []string, error) {
	documents, err := textfile.YAML(path, text)
	if err != nil {
		return nil, nil, err
	}
	c := &Config{mirrors: map[string]mirror{}, hosts: map[string]access{}, disableDefault: disableDefault}
	p := &parser{path: path}
	for _, document := range documents {
		top := p.fields(document, "the file", "mirrors", "configs")
		readSection(p, top["mirrors"], "mirrors", c.mirrors, p.mirror)
		readSection(p, top["configs"], "configs", c.hosts, p.access)
	}
	if p.err != nil {
		return nil, nil, p.err
	}
	p.warnOfIdleSettings(c)
	return c, p.warnings, nil
}

func (p *parser) warnOfIdleSettings(c *Config) {
	for _, registry := range slices.Sorted(maps.Keys(c.mirrors)) {
		m := c.mirrors[registry]
		others := slices.DeleteFunc(slices.Clone(m.endpoints), func(e endpoint) bool { return e.isDefaultOf(registry) })
		if len(m.rewrites) > 0 && len(others) == 0 {
			p.warn(m.line, "the rewrite for %q has no effect, because rewrites apply only to mirrors. Fix: add an endpoint", registry)
		}
		origin, originKey := lookup(c.hosts, registry)
		if originKey == "" || originKey == wildcard {
			continue
		}
		for _, e := range others {
			at, _ := lookup(c.hosts, e.Host)
			misplaced := func(what string) {
				p.warn(origin.line, "the %s settings of %q do not apply to its mirror %s. Fix: if they are meant for the mirror, put them under configs.%q",
					what, originKey, e.Host, e.Host)
			}
			if origin.tls != nil && at.tls == nil && e.Scheme == "https" {
				misplaced("tls")
			}
			// Otherwise the login may well be for the registry itself.
			if origin.login != (Login{}) && at.login == (Login{}) && c.disableDefault {
				misplaced("auth")
			}
		}
	}
}
