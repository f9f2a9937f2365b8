package config

import (
	"slices"
	"strings"
)

// lack is how Skerry answers a k3s setting that it does not have.
type lack struct {
	refused bool // skipping it would give the user something other than what they asked for
	reason  string
}

func lackedNodeSettings() []setting {
	return slices.Concat(
		ignore("each node's hub finds the server, on a port of its own choice", valued("lb-server-port").with("", "LB_SERVER_PORT"), onOff("disable-apiserver-lb")),
		refuse("Skerry runs pods with containerd, or with the runtime at container-runtime-endpoint", onOff("docker")),
		refuse("Skerry does not label containers for SELinux", onOff("selinux").with("", "SELINUX")),
		refuse("Skerry runs only as root", onOff("rootless")),
		refuse("Skerry adds no suffix to node names, so node-name must be unique", onOff("with-node-id")),
		refuse("Skerry writes its own network config, unless flannel-backend is none", valued("flannel-conf"), valued("flannel-cni-conf")),
		refuse("Skerry does not set up a VPN, but flannel-iface can name a VPN's interface",
			valued("vpn-auth").with("", "VPN_AUTH"), valued("vpn-auth-file").with("", "VPN_AUTH_FILE")),
		ignore("Skerry publishes no DNS names for nodes", valued("node-internal-dns"), valued("node-external-dns")),
		ignore("Skerry bundles no copies of host programs", onOff("prefer-bundled-bin")),
		ignore("only debug, v and log control the log", valued("vmodule"), onOff("alsologtostderr")),
	)
}

func lackedServerSettings() []setting {
	return slices.Concat(
		ignore("etcd serves its metrics on port 2379, to holders of its client certificate", onOff("etcd-expose-metrics")),
		refuse("a server always runs the API server and the datastore", family("disable-", onOff, "apiserver etcd")...),
		ignore("Skerry has no cloud controller", onOff("disable-cloud-controller"), valued("kube-cloud-controller-manager-arg")),
		ignore("Helm runs in Skerry itself, with no image", valued("helm-job-image")),
		ignore("load balancers need no pods", valued("servicelb-namespace")),
		ignore("Skerry's own components need no images", valued("system-default-registry").with("", "SYSTEM_DEFAULT_REGISTRY")),
		ignore("clients can never add names to the API's certificate", onOff("tls-san-security")),
		ignore("Skerry has no supervisor port", onOff("supervisor-metrics")),
	)
}

func refuse(reason string, group ...setting) []setting { return mark(group, &lack{true, reason}) }

func ignore(reason string, group ...setting) []setting { return mark(group, &lack{false, reason}) }

func mark(group []setting, l *lack) []setting {
	for i := range group {
		group[i].lack = l
	}
	return group
}

func onOff(name string) setting { return setting{name: name, into: target{shape: shapeBool}} }

func valued(name string) setting {
	return setting{name: name, secret: true, into: target{shape: shapeArguments, placeholder: "value"}}
}

func (d setting) with(short, k3s string) setting {
	d.short, d.k3s = short, k3s
	return d
}

func family(prefix string, kind func(string) setting, suffixes string) (group []setting) {
	for suffix := range strings.FieldsSeq(suffixes) {
		group = append(group, kind(prefix+suffix))
	}
	return group
}
