// Package firewall keeps Skerry's own packet rules: pods leave the cluster
// under the node's address, and only pods and the node reach its DNS server.
package firewall

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
)

// Rules is what to enforce.
type Rules struct {
	PodCIDRs       []netip.Prefix
	MasqueradeIPv6 bool
	PodBridge      string
}

func (r Rules) masquerades(cidr netip.Prefix) bool { return cidr.Addr().Is4() || r.MasqueradeIPv6 }

// Firewall enforces Rules. One goroutine uses it.
type Firewall struct {
	Rules
	useNftables bool
	applied     []uint64 // the fingerprint of our nftables table
}

// New returns a Firewall on nftables or iptables.
func New(packetFilter string, rules Rules) *Firewall {
	return &Firewall{Rules: rules, useNftables: packetFilter == "nftables"}
}

// Ensure puts back the rules that are missing, and reports whether someone had
// flushed the firewall, or it is new since the boot.
func (f *Firewall) Ensure(ctx context.Context) (flushed bool, err error) {
	var errs []error
	note := func(missing bool, err error) { flushed, errs = flushed || missing, append(errs, err) }
	if f.useNftables {
		note(f.ensureTable(ctx))
	}
	for _, cidr := range f.PodCIDRs {
		tables := iptablesFor(cidr)
		if !f.useNftables {
			note(f.ensureChains(ctx, tables, cidr))
		}
		note(false, allowForwarding(ctx, tables, cidr))
	}
	return flushed, errors.Join(errs...)
}

// Cleanup removes our rules and those of the CNI plugins.
func Cleanup(ctx context.Context) error {
	return errors.Join(removeTables(), removeChains(ctx, "iptables"), removeChains(ctx, "ip6tables"))
}

func run(ctx context.Context, input, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(string(out)))
	}
	return string(out), nil
}
