package config

import (
	"cmp"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"skerry/internal/health"
)

// dnsOffset is the place of the default DNS address in the Service range.
const dnsOffset = 10

// completeNode fills in a node's computed defaults and checks the rules that
// span several values.
func (l *loading) completeNode() error {
	s, n := l.settings, &l.settings.Node
	s.Debug = s.Debug || s.Verbosity > 0

	if err := l.completeName(); err != nil {
		return err
	}
	if len(n.IPs) > 0 {
		if err := orderFamilies(l.where("node-ip"), n.IPs, netip.Addr.Is4); err != nil {
			return err
		}
	}
	if (n.CredentialProviderBinDir == "") != (n.CredentialProviderConfig == "") {
		given, missing := "image-credential-provider-bin-dir", "image-credential-provider-config"
		if n.CredentialProviderBinDir == "" {
			given, missing = missing, given
		}
		return health.Problemf("set "+missing+" too", "%s does not work alone", l.where(given))
	}
	l.warnIfMissing("private-registry", n.Registries)
	l.warnIfMissing("resolv-conf", n.ResolvConf)
	return l.checkTaints()
}

func (l *loading) warnIfMissing(name, path string) {
	if len(l.chosen[name]) > 0 && !exists(path) {
		l.warnf("%s names %s, which does not exist", l.where(name), path)
	}
}

// checkTaints refuses what would make the API server refuse the node.
func (l *loading) checkTaints() error {
	seen := map[[2]string]string{}
	for _, v := range l.chosen["node-taint"] {
		pair, effect, _ := strings.Cut(v.text, ":")
		key, _, _ := strings.Cut(pair, "=")
		id := [2]string{key, effect}
		if other, found := seen[id]; found && other != v.text {
			return health.Problemf("keep one", "%s %q has the same key and effect as %q", v.label("node-taint"), v.text, other)
		}
		seen[id] = v.text
	}
	return nil
}

// orderFamilies puts IPv4 first, in a list that must hold one IPv4 item and
// may hold one IPv6 item.
func orderFamilies[T any](where string, items []T, is4 func(T) bool) error {
	if !is4(items[0]) {
		slices.Reverse(items)
	}
	switch {
	case !slices.ContainsFunc(items, is4):
		return health.Problemf("add an IPv4 value", "%s has only IPv6, which works only beside IPv4", where)
	case len(items) > 2, len(items) == 2 && is4(items[1]):
		return health.Problemf("give one for IPv4, and at most one for IPv6", "%s has two values of one IP family", where)
	}
	return nil
}

// completeCluster does the same for the settings that only a server has.
func (l *loading) completeCluster() error {
	if l.role != RoleServer {
		return nil
	}
	server := &l.settings.Server
	server.LocalStoragePath = cmp.Or(server.LocalStoragePath, l.settings.DataDir.Join("storage"))
	addons := strings.Split(addonNames, ", ")
	for _, v := range l.chosen["disable"] {
		if !slices.Contains(addons, strings.ToLower(v.text)) && !l.namesManifest(v.text) {
			l.warnf("%s %.60q names no add-on%s", v.label("disable"), v.text, suggest(v.text, addons, ""))
		}
	}
	if err := l.checkRanges(); err != nil {
		return err
	}
	return l.completeDNS()
}

// namesManifest reports whether a name is that of a file or folder among the manifests.
func (l *loading) namesManifest(name string) (found bool) {
	_ = filepath.WalkDir(l.settings.DataDir.Join("server", "manifests"), func(path string, _ fs.DirEntry, _ error) error { // it only decides a warning
		found = found || strings.EqualFold(strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), name)
		return nil
	})
	return found
}

func (l *loading) checkRanges() error {
	c := &l.settings.Cluster
	pods, services := l.where("cluster-cidr"), l.where("service-cidr")
	is4 := func(p netip.Prefix) bool { return p.Addr().Is4() }
	if err := orderFamilies(pods, c.PodCIDRs, is4); err != nil {
		return err
	}
	if err := orderFamilies(services, c.ServiceCIDRs, is4); err != nil {
		return err
	}
	if len(c.PodCIDRs) != len(c.ServiceCIDRs) {
		return health.Problemf("give both an IPv6 range, or neither", "%s and %s differ in their IP families", pods, services)
	}
	for i, cidr := range c.PodCIDRs {
		if cidr.Overlaps(c.ServiceCIDRs[i]) {
			return health.Problemf("choose ranges that share no address", "%s %s overlaps %s %s", pods, cidr, services, c.ServiceCIDRs[i])
		}
	}
	if err := l.checkHostOutside("cluster-cidr", c.PodCIDRs); err != nil {
		return err
	}
	return l.checkHostOutside("service-cidr", c.ServiceCIDRs)
}

func (l *loading) checkHostOutside(name string, cidrs []netip.Prefix) error {
	for _, host := range []struct {
		name string
		ips  []netip.Addr
	}{
		{"node-ip", l.settings.Node.IPs},
		{"node-external-ip", l.settings.Node.ExternalIPs},
		{"advertise-address", []netip.Addr{l.settings.Server.AdvertiseAddress}},
	} {
		for _, cidr := range cidrs {
			if i := slices.IndexFunc(host.ips, cidr.Contains); i >= 0 {
				return health.Problemf("set "+name+" to a range that none of your networks uses",
					"%s %s is inside %s %s", l.where(host.name), host.ips[i], l.where(name), cidr)
			}
		}
	}
	return nil
}

func (l *loading) completeDNS() error {
	c := &l.settings.Cluster
	services := c.ServiceCIDRs[0]
	standard := services.Addr()
	for range dnsOffset {
		standard = standard.Next()
	}
	fix := fmt.Sprintf("leave cluster-dns out to get %s", standard)
	switch first := services.Addr(); {
	case !c.DNS.IsValid():
		c.DNS = standard
	case !services.Contains(c.DNS):
		return health.Problemf(fix, "%s %s is outside %s %s", l.where("cluster-dns"), c.DNS, l.where("service-cidr"), services)
	case c.DNS == first, c.DNS == first.Next(), !services.Contains(c.DNS.Next()):
		return health.Problemf(fix, "%s %s is reserved for the network, the API's Service or broadcast", l.where("cluster-dns"), c.DNS)
	}
	return nil
}
