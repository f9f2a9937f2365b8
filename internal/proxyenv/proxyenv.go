// Package proxyenv keeps cluster traffic away from the host's HTTP proxy.
package proxyenv

import (
	"cmp"
	"os"
	"strings"
)

// Bypass adds hosts, domains and CIDRs to NO_PROXY. Go reads the variable
// once, so call this before the first request.
func Bypass(entries ...string) {
	if old := cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy")); old != "" {
		entries = append([]string{old}, entries...)
	}
	for _, name := range []string{"NO_PROXY", "no_proxy"} {
		_ = os.Setenv(name, strings.Join(entries, ",")) // fails only on a bad name
	}
}
