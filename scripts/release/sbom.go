package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"skerry/internal/release"
)

// document is a CycloneDX 1.5 bill of materials. It has no time and no serial
// number, so that it is reproducible.
type document struct {
	Format   string `json:"bomFormat"`
	Spec     string `json:"specVersion"`
	Version  int    `json:"version"`
	Metadata struct {
		Component component `json:"component"`
	} `json:"metadata"`
	Components   []component  `json:"components"`
	Dependencies []dependency `json:"dependencies"`
}

type component struct {
	Ref     string `json:"bom-ref"`
	Type    string `json:"type"`
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	URL     string `json:"purl,omitempty"`
	Hashes  []hash `json:"hashes,omitempty"`
}

type hash struct {
	Algorithm string `json:"alg"`
	Content   string `json:"content"`
}

type dependency struct {
	Ref       string   `json:"ref"`
	DependsOn []string `json:"dependsOn"`
}

// sbom lists what a binary and its payload are made of. Go programs say that
// themselves; extras, as FILE,...=PACKAGE-URL, add what went in without Go.
func sbom(binary, payload string, extras []string) ([]byte, error) {
	about, err := release.Inspect(binary)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(payload)
	if err != nil {
		return nil, err
	}
	b := bill{components: map[string]component{}, parts: map[string][]string{}}
	root := release.FileName(about.Arch)
	if err := b.addFile(root, binary); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if err := b.addFile(entry.Name(), filepath.Join(payload, entry.Name())); err != nil {
			return nil, err
		}
		b.parts[root] = append(b.parts[root], entry.Name())
	}
	for _, extra := range extras {
		files, address, _ := strings.Cut(extra, "=")
		for file := range strings.SplitSeq(files, ",") {
			if err := b.addLibrary(file, address); err != nil {
				return nil, err
			}
		}
	}
	return b.render(root, about.Version)
}

// bill holds components, and what each file is made of, by reference.
type bill struct {
	components map[string]component
	parts      map[string][]string
}

func (b bill) addFile(name, path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	file := component{Ref: name, Type: "file", Name: name, Hashes: []hash{{"SHA-256", fmt.Sprintf("%x", sha256.Sum256(content))}}}
	if bytes.HasPrefix(content, []byte(elf.ELFMAG)) {
		file.Type = "application"
	}
	b.components[name], b.parts[name] = file, nil

	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return nil // not Go: render insists on an extra for it
	}
	toolchain, _, _ := strings.Cut(strings.TrimPrefix(info.GoVersion, "go"), " ")
	if err := b.addLibrary(name, "pkg:golang/stdlib@"+toolchain); err != nil {
		return err
	}
	for _, module := range append(info.Deps, &info.Main) {
		if module = cmp.Or(module.Replace, module); module.Version == "(devel)" { // Skerry's own code
			continue
		}
		if err := b.addLibrary(name, "pkg:golang/"+module.Path+"@"+module.Version); err != nil {
			return err
		}
	}
	return nil
}

// addLibrary takes pkg:TYPE/NAME@VERSION, with the version not yet escaped.
func (b bill) addLibrary(file, address string) error {
	if _, ok := b.parts[file]; !ok {
		return fmt.Errorf("the payload has no file %q", file)
	}
	stem, version, _ := strings.Cut(address, "@")
	_, name, _ := strings.Cut(stem, "/")
	if !strings.HasPrefix(stem, "pkg:") || name == "" || version == "" {
		return fmt.Errorf("%q is not like pkg:TYPE/NAME@VERSION", address)
	}
	address = stem + "@" + url.QueryEscape(version)
	b.components[address] = component{Ref: address, Type: "library", Name: name, Version: version, URL: address}
	b.parts[file] = append(b.parts[file], address)
	return nil
}

func (b bill) render(root, version string) ([]byte, error) {
	doc := document{Format: "CycloneDX", Spec: "1.5", Version: 1}
	doc.Metadata.Component = b.components[root]
	doc.Metadata.Component.Version = version
	for _, ref := range slices.Sorted(maps.Keys(b.components)) {
		if ref != root {
			doc.Components = append(doc.Components, b.components[ref])
		}
		parts, isFile := b.parts[ref]
		if !isFile {
			continue
		}
		if len(parts) == 0 {
			return nil, fmt.Errorf("nothing says what %s is made of: name it in scripts/release.sh", ref)
		}
		slices.Sort(parts)
		doc.Dependencies = append(doc.Dependencies, dependency{ref, slices.Compact(parts)})
	}
	text, err := json.MarshalIndent(doc, "", "  ")
	return append(text, '\n'), err
}
