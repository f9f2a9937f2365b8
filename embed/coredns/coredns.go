// Package coredns embeds CoreDNS.
package coredns

import (
	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	_ "github.com/coredns/coredns/plugin/acl" // the plugins that Skerry's Corefile, or a user's additions, may use
	_ "github.com/coredns/coredns/plugin/bind"
	_ "github.com/coredns/coredns/plugin/cache"
	_ "github.com/coredns/coredns/plugin/errors"
	_ "github.com/coredns/coredns/plugin/file"
	_ "github.com/coredns/coredns/plugin/forward"
	_ "github.com/coredns/coredns/plugin/hosts"
	_ "github.com/coredns/coredns/plugin/kubernetes"
	_ "github.com/coredns/coredns/plugin/loadbalance"
	_ "github.com/coredns/coredns/plugin/log"
	_ "github.com/coredns/coredns/plugin/rewrite"
	_ "github.com/coredns/coredns/plugin/template"

	"skerry/embed/upstream"
)

// Start serves a Corefile until the returned function is called. Its sockets
// can be shared, so a new server may start before the old one stops.
func Start(corefile string) (stop func(), err error) {
	if err := checkFiles(corefile); err != nil {
		return nil, err
	}
	caddy.Quiet, dnsserver.Quiet = true, true
	defer upstream.RestoreLogger() // the kubernetes plugin takes klog over
	instance, err := caddy.Start(caddy.CaddyfileInput{Contents: []byte(corefile), Filepath: "Corefile", ServerTypeName: "dns"})
	if err != nil {
		return nil, err
	}
	return func() {
		_ = instance.Stop() // it only logs
		instance.ShutdownCallbacks()
	}, nil
}
