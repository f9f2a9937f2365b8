package server

import (
	"maps"
	"strconv"

	"skerry/embed/upstream"
	"skerry/internal/paths"
	"skerry/server/internal/pki"
)

const (
	egressFlag = "egress-selector-config-file"
	egressFile = paths.Run + "/server/egress.yaml"
)

func (o Options) apiServerArgs() []string {
	tls := o.tls()
	return upstream.Flags{
		egressFlag:                 egressFile,
		"etcd-servers":             o.store().Endpoint(),
		"bind-address":             o.Node.BindAddress.String(),
		"secure-port":              strconv.Itoa(int(o.Server.Port)),
		"advertise-address":        o.advertiseAddress().String(),
		"service-cluster-ip-range": upstream.Join(o.Cluster.ServiceCIDRs),
		"service-node-port-range":  o.Server.NodePortRange,
		"allow-privileged":         "true",
		"profiling":                strconv.FormatBool(o.Node.EnablePprof),

		"tls-cert-file":            tls.Pair(servingAPIServer).Cert(),
		"tls-private-key-file":     tls.Pair(servingAPIServer).Key(),
		"client-ca-file":           tls.Pair(pki.ClientCA).Cert(),
		"anonymous-auth":           "false",
		"authorization-mode":       "Node,RBAC",
		"enable-admission-plugins": "NodeRestriction",

		"service-account-issuer":           "https://kubernetes.default.svc." + o.Cluster.Domain,
		"service-account-key-file":         tls.ServiceKey(),
		"service-account-signing-key-file": tls.ServiceKey(),

		"kubelet-certificate-authority":   tls.Pair(pki.NodeCA).Cert(),
		"kubelet-client-certificate":      tls.Pair(clientAPIServer).Cert(),
		"kubelet-client-key":              tls.Pair(clientAPIServer).Key(),
		"kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",

		"enable-aggregator-routing":          "true",
		"proxy-client-cert-file":             tls.Pair(clientAuthProxy).Cert(),
		"proxy-client-key-file":              tls.Pair(clientAuthProxy).Key(),
		"requestheader-client-ca-file":       tls.Pair(pki.RequestHeaderCA).Cert(),
		"requestheader-allowed-names":        authProxyUser,
		"requestheader-username-headers":     "X-Remote-User",
		"requestheader-uid-headers":          "X-Remote-Uid",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",

		// Without these, open watches hold up a stop for a minute.
		"shutdown-send-retry-after":               "true",
		"shutdown-watch-termination-grace-period": "1s",
	}.Args(o.Server.APIServerArgs)
}

func (o Options) controllerManagerArgs() []string {
	tls := o.tls()
	flags := upstream.Flags{
		"secure-port":                      "10257",
		"controllers":                      "*,token-cleaner-controller",
		"allocate-node-cidrs":              "true",
		"cluster-cidr":                     upstream.Join(o.Cluster.PodCIDRs),
		"service-cluster-ip-range":         upstream.Join(o.Cluster.ServiceCIDRs),
		"root-ca-file":                     tls.Pair(pki.ServerCA).Cert(),
		"service-account-private-key-file": tls.ServiceKey(),
		"use-service-account-credentials":  "true",
		// Its client talks over loopback, and the default limit slows a first start by seconds.
		"kube-api-qps":   "500",
		"kube-api-burst": "500",
		// The default is under /usr, which is often read-only.
		"flex-volume-plugin-dir": paths.FlexVolumes,
	}
	for signer, ca := range map[string]string{
		"kube-apiserver-client": pki.ClientCA,
		"kubelet-client":        pki.ClientCA,
		"kubelet-serving":       pki.NodeCA,
		"legacy-unknown":        pki.ServerCA,
	} {
		flags["cluster-signing-"+signer+"-cert-file"] = tls.Pair(ca).Cert()
		flags["cluster-signing-"+signer+"-key-file"] = tls.Pair(ca).Key()
	}
	maps.Copy(flags, o.clientFlags(clientControllerManager))
	return flags.Args(o.Server.ControllerManagerArgs)
}

func (o Options) schedulerArgs() []string {
	flags := o.clientFlags(clientScheduler)
	flags["secure-port"] = "10259"
	return flags.Args(o.Server.SchedulerArgs)
}

// clientFlags are those that the controller manager and the scheduler share.
func (o Options) clientFlags(client string) upstream.Flags {
	return upstream.Flags{
		"kubeconfig":                kubeconfigFile(client),
		"authentication-kubeconfig": kubeconfigFile(client),
		"authorization-kubeconfig":  kubeconfigFile(client),
		// Given the CA, they need not watch for it.
		"authentication-skip-lookup": "true",
		"client-ca-file":             o.tls().Pair(pki.ClientCA).Cert(),
		"bind-address":               "127.0.0.1",
		"tls-cert-file":              o.tls().Pair(servingLoopback).Cert(),
		"tls-private-key-file":       o.tls().Pair(servingLoopback).Key(),
		"leader-elect":               "false",
		"profiling":                  strconv.FormatBool(o.Node.EnablePprof),
	}
}
