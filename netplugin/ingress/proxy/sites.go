package proxy

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"

	"skerry/netplugin/ingress"
)

// sites are those of one port, by the address that a client has called. The
// zero address stands for all that no Gateway owns.
type sites map[netip.Addr]*site

// sitesByPort gives every address a site on every port, if only an empty one,
// so that nothing else is served at a Gateway's own address.
func sitesByPort(ports []ingress.Port, build func(ingress.Port) *site) map[uint16]sites {
	all := map[uint16]sites{}
	for _, port := range ports {
		if all[port.Number] == nil {
			empty := build(ingress.Port{Number: port.Number, TLS: port.TLS})
			all[port.Number] = sites{{}: empty}
			for _, other := range ports {
				all[port.Number][other.Address] = empty
			}
		}
		all[port.Number][port.Address] = build(port)
	}
	return all
}

func (s sites) shared() *site { return s[netip.Addr{}] }

func (s sites) at(local net.Addr) *site {
	return cmp.Or(s[local.(*net.TCPAddr).AddrPort().Addr().Unmap()], s.shared())
}

func (s sites) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.at(r.Context().Value(http.LocalAddrContextKey).(net.Addr)).ServeHTTP(w, r)
}
