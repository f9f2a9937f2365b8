package host

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

const (
	maxResolvConf = 1 << 20
	maxPodServers = 3 // the C library ignores the rest, and the kubelet warns of them
)

// Resolver is the host's DNS configuration.
type Resolver struct {
	Servers         []netip.Addr
	Search, Options []string
}

// DetectResolver reads a resolv.conf. With an empty path it reads the host's
// own, looks behind systemd-resolved's stub, and never fails. A host may have
// no servers; no public one is ever put in their place.
func DetectResolver(path string) (Resolver, error) {
	if path == "" {
		return hostResolver(rootFS()), nil
	}
	text, err := textfile.Read(path, maxResolvConf)
	if err != nil {
		cause, fix := health.Explain(err)
		return Resolver{}, health.Problemf(cmp.Or(fix, "name a readable file, or leave the setting out"), "--resolv-conf: %s", cause)
	}
	return parseResolver(string(text)), nil
}

func hostResolver(fsys fs.FS) Resolver {
	const own, resolved = "etc/resolv.conf", "run/systemd/resolve/resolv.conf"
	text := read(fsys, own)
	if clean, err := textfile.Clean([]byte(text)); err == nil {
		text = string(clean)
	}
	r := parseResolver(text)
	if (!exists(fsys, own) || slices.ContainsFunc(r.Servers, isResolvedStub)) && exists(fsys, resolved) {
		return parseResolver(read(fsys, resolved))
	}
	return r
}

func isResolvedStub(addr netip.Addr) bool {
	return addr == netip.AddrFrom4([4]byte{127, 0, 0, 53}) || addr == netip.AddrFrom4([4]byte{127, 0, 0, 54})
}

// parseResolver skips what it does not understand, as the C library does.
func parseResolver(text string) Resolver {
	var r Resolver
	for line := range strings.Lines(text) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch values := fields[1:]; fields[0] {
		case "nameserver":
			if addr, err := netip.ParseAddr(values[0]); err == nil && !slices.Contains(r.Servers, addr.Unmap()) {
				r.Servers = append(r.Servers, addr.Unmap())
			}
		case "search", "domain":
			r.Search = slices.DeleteFunc(values, func(domain string) bool { return domain == "." })
		case "options":
			r.Options = append(r.Options, values...)
		}
	}
	return r
}

// ForPods returns a resolv.conf for the kubelet, with the first three servers
// that a pod can reach.
func (r Resolver) ForPods() []byte {
	var text bytes.Buffer
	servers := slices.DeleteFunc(slices.Clone(r.Servers), func(addr netip.Addr) bool {
		return addr.IsLoopback() || addr.IsUnspecified() || addr.Zone() != "" // a zone names a link of the host
	})
	for _, server := range servers[:min(len(servers), maxPodServers)] {
		fmt.Fprintln(&text, "nameserver", server)
	}
	if len(r.Search) > 0 {
		fmt.Fprintln(&text, "search", strings.Join(r.Search, " "))
	}
	if len(r.Options) > 0 {
		fmt.Fprintln(&text, "options", strings.Join(r.Options, " "))
	}
	return text.Bytes()
}
