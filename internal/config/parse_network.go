package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"skerry/internal/health"
)

func parseIP(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.Zone() != "" {
		return netip.Addr{}, health.Problemf("write an address such as 192.168.1.10, with no port, mask or leading zeros", "not an IP address")
	}
	return ip.Unmap(), nil
}

func parseHostIP(text string) (netip.Addr, error) {
	ip, err := parseIP(text)
	if err == nil && !ip.IsGlobalUnicast() {
		err = health.Problemf("use an address of one of the host's networks, or leave the setting out",
			"pods cannot reach a loopback, link-local, multicast or unspecified address")
	}
	return ip, err
}

func parseAdvertiseAddress(text string) (netip.Addr, error) {
	ip, err := parseHostIP(text)
	if err == nil && !ip.Is4() {
		err = health.Problemf("use an IPv4 address", "the API's Service is IPv4")
	}
	return ip, err
}

func parseSAN(text string) (string, error) {
	if ip, err := parseIP(strings.Trim(text, "[]")); err == nil {
		return ip.String(), nil
	}
	// Certificates allow a leading wildcard, and the underscores of some host names.
	if _, err := parseDNSName(strings.ReplaceAll(strings.TrimPrefix(text, "*."), "_", "x")); err != nil {
		return "", health.Problemf("write one such as api.example.com or 192.168.1.10, with no scheme or port, and put commas between names",
			"neither a host name nor an IP address")
	}
	return strings.TrimSuffix(strings.ToLower(text), "."), nil
}

func parseInterface(text string) (string, error) {
	const maxLength = 15 // the kernel's IFNAMSIZ, less the terminator
	if len(text) > maxLength || strings.ContainsAny(text, "/ \t") {
		return "", health.Problemf("use a name that `ip link` shows, such as eth0", "not an interface name")
	}
	return text, nil
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, health.Problemf("write a number from 1 to 65535", "not a port")
	}
	return uint16(port), nil
}

func parseOptionalPort(text string) (uint16, error) {
	if text == "0" {
		return 0, nil
	}
	return parsePort(text)
}

func parseListenPort(text string) (uint16, error) {
	port, err := parsePort(text)
	if slices.Contains([]uint16{10053, 10250, 10256, 10257, 10259}, port) {
		err = health.Problemf("choose another port", "another Kubernetes component listens there")
	}
	return port, err
}

func parsePortRange(text string) (string, error) {
	from, to, _ := strings.Cut(text, "-")
	low, lowErr := parsePort(strings.TrimSpace(from))
	high, highErr := parsePort(strings.TrimSpace(to))
	if lowErr != nil || highErr != nil || low > high {
		return "", health.Problemf("write the lowest and highest port, such as 30000-32767", "not a port range")
	}
	return fmt.Sprintf("%d-%d", low, high), nil
}

func parseCIDR(text string) (netip.Prefix, error) {
	cidr, err := netip.ParsePrefix(text)
	if err != nil || cidr.Addr().Is4In6() {
		return cidr, health.Problemf("write an address and a prefix length, such as 10.42.0.0/16", "not an address range")
	}
	for _, reserved := range []string{"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "::/127", "fe80::/10", "ff00::/8"} {
		if cidr.Overlaps(netip.MustParsePrefix(reserved)) {
			return cidr, health.Problemf("use a private range that none of your networks uses", "overlaps the reserved range %s", reserved)
		}
	}
	return cidr.Masked(), nil
}

// parsePodCIDR applies the limits of upstream's allocator of node subnets.
func parsePodCIDR(text string) (netip.Prefix, error) {
	cidr, err := parseCIDR(text)
	switch {
	case err != nil:
	case cidr.Addr().Is4() && cidr.Bits() > 24:
		err = health.Problemf("use a /24 or a larger range, such as a /16", "too small, as each node takes a /24")
	case cidr.Addr().Is6() && (cidr.Bits() < 48 || cidr.Bits() > 64):
		err = health.Problemf("use a prefix length from 48 to 64, such as /56", "must hold between 1 and 65536 node subnets of /64")
	}
	return cidr, err
}

// parseServiceCIDR applies the API server's limits and leaves room for DNS.
func parseServiceCIDR(text string) (netip.Prefix, error) {
	cidr, err := parseCIDR(text)
	switch {
	case err != nil:
	case cidr.Addr().BitLen()-cidr.Bits() < 4:
		err = health.Problemf("use a larger range, such as a /16 for IPv4 or a /112 for IPv6", "holds fewer than 16 addresses")
	case cidr.Addr().Is6() && cidr.Bits() < 64:
		err = health.Problemf("use a /64 or a smaller range, such as a /112", "too large for the API server")
	}
	return cidr, err
}

// parseSource takes a range, or one address.
func parseSource(text string) (netip.Prefix, error) {
	if ip, err := netip.ParseAddr(text); err == nil {
		return ip.Unmap().Prefix(ip.Unmap().BitLen())
	}
	cidr, err := netip.ParsePrefix(text)
	if err != nil {
		return cidr, health.Problemf("write one such as 192.0.2.7 or 192.0.2.0/24", "not an address or a range")
	}
	return cidr.Masked(), nil
}
