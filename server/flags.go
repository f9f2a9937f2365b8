package server

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"skerry/datastore"
	"skerry/embed/apiserver"
	"skerry/embed/upstream"
	"skerry/internal/atomicfile"
	"skerry/internal/paths"
	"skerry/internal/textfile"
	"skerry/server/internal/pki"
)

const (
	egressFlag      = "egress-selector-config-file"
	admissionFlag   = "admission-control-config-file"
	egressFile      = paths.RunServer + "/egress.yaml"
	auditPolicyFile = paths.RunServer + "/audit-policy.yaml"
	admissionFile   = paths.RunServer + "/admission.yaml"
	schedulerFile   = paths.RunServer + "/scheduler.yaml"
)

//go:embed audit-policy.yaml
var auditPolicy []byte

//go:embed admission.yaml
var admission []byte

// apiServerArgs also writes the files that they name.
func (o Options) apiServerArgs() ([]string, error) {
	flags, user := o.apiServerFlags(), o.Server.APIServerArgs
	if access := o.newStore().Access(); access.TLS != (datastore.TLS{}) {
		flags["etcd-cafile"], flags["etcd-certfile"], flags["etcd-keyfile"] = access.CA, access.Cert, access.Key
	}
	if o.Server.AuditLog {
		maps.Copy(flags, upstream.Flags{
			"audit-policy-file": auditPolicyFile, "audit-log-path": o.DataDir.Join("server", "logs", "audit.log"),
			"audit-log-maxsize": "10", "audit-log-maxbackup": "5", "audit-log-maxage": "0", "audit-log-compress": "true",
		})
	}
	// The plugin cannot start without its limits, and a user's file takes the place of ours.
	if upstream.Given(user, admissionFlag) == "" && !strings.Contains(upstream.Given(user, "disable-admission-plugins"), "EventRateLimit") {
		flags[admissionFlag] = admissionFile
		flags["enable-admission-plugins"] += ",EventRateLimit"
	}
	// Upstream refuses these flags beside the files that say the same.
	if upstream.Given(user, "authorization-config") != "" {
		delete(flags, "authorization-mode")
	}
	if config, _ := readYAML(upstream.Given(user, "authentication-config")); config["anonymous"] != nil { // upstream reports a bad file
		delete(flags, "anonymous-auth")
	}
	return flags.Args(user), errors.Join(atomicfile.Write(egressFile, []byte(apiserver.EgressConfig), 0o600),
		atomicfile.Write(auditPolicyFile, auditPolicy, 0o600), atomicfile.Write(admissionFile, admission, 0o600))
}

func readYAML(path string) (content map[string]any, err error) {
	text, err := textfile.Read(path, 1<<20)
	if err == nil {
		err = yaml.Unmarshal(text, &content)
	}
	return content, err
}

func (o Options) apiServerFlags() upstream.Flags {
	tls := o.tls()
	return upstream.Flags{
		egressFlag:                 egressFile,
		"etcd-servers":             strings.Join(o.newStore().Access().Endpoints, ","),
		"bind-address":             o.Node.BindAddress.String(),
		"secure-port":              strconv.Itoa(int(o.Server.Port)),
		"advertise-address":        o.advertiseAddress().String(),
		"service-cluster-ip-range": upstream.Join(o.Cluster.ServiceCIDRs),
		"service-node-port-range":  o.Server.NodePortRange,
		"allow-privileged":         "true",
		"profiling":                strconv.FormatBool(o.Node.EnablePprof),

		"tls-cert-file":            tls.Pair(servingAPIServer).Cert(),
		"tls-private-key-file":     tls.Pair(servingAPIServer).Key(),
		"tls-cipher-suites":        upstream.CipherSuites,
		"client-ca-file":           pki.TrustedFile(pki.ClientCA),
		"anonymous-auth":           "false",
		"authorization-mode":       "Node,RBAC",
		"enable-admission-plugins": "NodeRestriction",

		"service-account-issuer":           "https://kubernetes.default.svc." + o.Cluster.Domain,
		"service-account-key-file":         pki.ServiceKeysFile,
		"service-account-signing-key-file": tls.ServiceKey(),

		"kubelet-certificate-authority":   pki.TrustedFile(pki.NodeCA),
		"kubelet-client-certificate":      tls.Pair(clientAPIServer).Cert(),
		"kubelet-client-key":              tls.Pair(clientAPIServer).Key(),
		"kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",

		"enable-aggregator-routing":          "true",
		"proxy-client-cert-file":             tls.Pair(clientAuthProxy).Cert(),
		"proxy-client-key-file":              tls.Pair(clientAuthProxy).Key(),
		"requestheader-client-ca-file":       pki.TrustedFile(pki.RequestHeaderCA),
		"requestheader-allowed-names":        authProxyUser,
		"requestheader-username-headers":     "X-Remote-User",
		"requestheader-uid-headers":          "X-Remote-Uid",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",

		// Without these, open watches hold up a stop for a minute.
		"shutdown-send-retry-after":               "true",
		"shutdown-watch-termination-grace-period": "1s",
	}
}

func (o Options) controllerManagerArgs() []string {
	tls := o.tls()
	flags := upstream.Flags{
		"secure-port":                      "10257",
		"controllers":                      "*,token-cleaner-controller",
		"allocate-node-cidrs":              "true",
		"cluster-cidr":                     upstream.Join(o.Cluster.PodCIDRs),
		"service-cluster-ip-range":         upstream.Join(o.Cluster.ServiceCIDRs),
		"root-ca-file":                     pki.ServerBundleFile,
		"service-account-private-key-file": tls.ServiceKey(),
		"use-service-account-credentials":  "true",
		// Upstream's 12,500 finished pods would fill a small device's memory.
		"terminated-pod-gc-threshold": "1000",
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
		flags["cluster-signing-"+signer+"-cert-file"] = pki.SignerFile(ca)
		flags["cluster-signing-"+signer+"-key-file"] = tls.Pair(ca).Key()
	}
	maps.Copy(flags, o.clientFlags(clientControllerManager))
	return flags.Args(o.Server.ControllerManagerArgs)
}

func (o Options) schedulerArgs() ([]string, error) {
	flags, user := o.clientFlags(clientScheduler), o.Server.SchedulerArgs
	flags["secure-port"] = "10259"
	path := upstream.Given(user, "config")
	if path == "" {
		return flags.Args(user), nil
	}
	// With a config file, the scheduler takes its kubeconfig from there alone.
	config, err := readYAML(path)
	if err != nil || config == nil {
		return nil, upstream.Refused("kube-scheduler-arg", fmt.Errorf("cannot read %s: %w", path, cmp.Or(err, errors.New("it is empty"))))
	}
	connection := map[string]any{"kubeconfig": flags["kubeconfig"]}
	if own, ok := config["clientConnection"].(map[string]any); ok {
		maps.Copy(connection, own)
	}
	config["clientConnection"] = connection
	text, err := yaml.Marshal(config)
	if err != nil {
		return nil, err
	}
	return append(flags.Args(user), "--config="+schedulerFile), atomicfile.Write(schedulerFile, text, 0o600)
}

// clientFlags are those that the controller manager and the scheduler share.
func (o Options) clientFlags(client string) upstream.Flags {
	return upstream.Flags{
		"kubeconfig":                kubeconfigFile(client),
		"authentication-kubeconfig": kubeconfigFile(client),
		"authorization-kubeconfig":  kubeconfigFile(client),
		// Given the CA, they need not watch for it.
		"authentication-skip-lookup": "true",
		"client-ca-file":             pki.TrustedFile(pki.ClientCA),
		"bind-address":               "127.0.0.1",
		"tls-cert-file":              o.tls().Pair(servingLoopback).Cert(),
		"tls-private-key-file":       o.tls().Pair(servingLoopback).Key(),
		"tls-cipher-suites":          upstream.CipherSuites,
		"leader-elect":               strconv.FormatBool(o.shared()),
		"profiling":                  strconv.FormatBool(o.Node.EnablePprof),
	}
}
