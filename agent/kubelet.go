package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"skerry/embed/kubelet"
	"skerry/embed/upstream"
	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/memory"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/internal/sweep"
)

const (
	kubeletConfigFile = paths.Run + "/agent/kubelet.yaml"
	kubeletDropIns    = paths.Run + "/agent/kubelet.conf.d"
	podResolvConf     = paths.Run + "/agent/resolv.conf"

	kubeletAPI, kubeletKind = "kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"
)

func (n *node) kubelet() (supervise.Component, error) {
	config, err := yaml.Marshal(n.kubeletConfig())
	if err != nil {
		return supervise.Component{}, err
	}
	user, err := stageKubeletDropIns(n.Node.KubeletArgs)
	if err := errors.Join(err, n.stageTaints(), atomicfile.Write(kubeletConfigFile, config, 0o600)); err != nil {
		return supervise.Component{}, err
	}
	flags := upstream.Flags{
		"config":            kubeletConfigFile,
		"config-dir":        kubeletDropIns,
		"kubeconfig":        kubeconfigFile,
		"hostname-override": n.Node.Name,
		"node-ip":           upstream.Join(n.NodeIPs),
	}
	for flag, value := range map[string]string{
		"node-labels":                       strings.Join(n.Node.Labels, ","),
		"image-credential-provider-bin-dir": n.Node.CredentialProviderBinDir,
		"image-credential-provider-config":  n.Node.CredentialProviderConfig,
	} {
		if value != "" {
			flags[flag] = value
		}
	}
	if n.actsAsCloud() {
		flags["cloud-provider"] = "external"
	}
	var socket string
	if endpoint := n.runtime.endpoint(); strings.Contains(endpoint, "containerd") {
		socket = strings.TrimPrefix(endpoint, "unix://")
	}
	// A starting kubelet makes this folder for a moment, so a power cut can leave it. That does no harm.
	_ = new(sweep.Sweeper).Remove(os.TempDir(), "kubelet-detect-safe-umount*")
	run, err := kubelet.New(flags.Args(user), socket)
	return supervise.Component{
		Name: "kubelet", After: []string{"containerd", "images"},
		Check: n.checkKubelet,
		Run: supervise.Blocking(func(ctx context.Context) error {
			n.awaitPodNetwork(ctx)
			// Another runtime does not ask before it starts a pod, so the rules that shut out new ones must be there.
			if !n.runtime.embedded() && n.enforcePolicy != nil {
				_ = n.enforcePolicy(ctx) // its own component reports a failure
			}
			return run(ctx)
		}),
	}, err
}

// awaitPodNetwork gives the network of a node that has run before a moment to
// come up. A kubelet whose Node is Ready would not look again for 5 s.
func (n *node) awaitPodNetwork(ctx context.Context) {
	if n.hub.Cache().Objects["nodes"] == 0 || n.Cluster.FlannelBackend == "none" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	supervise.Until(ctx, func() bool { return n.runtime.networkReady(ctx) })
}

func (n *node) kubeletConfig() map[string]any {
	type object = map[string]any
	reserve := memory.ReserveOf(memory.Total(), n.Issue != nil)
	config := object{
		"apiVersion": kubeletAPI,
		"kind":       kubeletKind,

		// The file's defaults already refuse anonymous callers and ask the API server about the rest.
		"address":                n.Node.BindAddress,
		"authentication":         object{"x509": object{"clientCAFile": n.identity.ClientCA()}},
		"tlsCertFile":            n.identity.Serving().Cert(),
		"tlsPrivateKeyFile":      n.identity.Serving().Key(),
		"tlsCipherSuites":        strings.Split(upstream.CipherSuites, ","),
		"enableProfilingHandler": n.Node.EnablePprof,
		"healthzPort":            0,

		"clusterDNS":    []string{n.Cluster.DNS.String()},
		"clusterDomain": n.Cluster.Domain,
		"resolvConf":    podResolvConf,

		"containerRuntimeEndpoint": n.runtime.endpoint(),
		"imageServiceEndpoint":     n.Node.ImageEndpoint,
		"serializeImagePulls":      false,
		"maxParallelImagePulls":    3,
		"volumePluginDir":          paths.FlexVolumes,
		"staticPodPath":            n.staticPods(),

		// Each pod's start takes some eight requests, so upstream's 50 a second would set the pace of a burst.
		"kubeAPIQPS":   250,
		"kubeAPIBurst": 1000,

		// Half of the kernel's default pid_max, so that one pod cannot use up the node's.
		"podPidsLimit": 16384,

		"cgroupDriver":          n.cgroups.Driver,
		"failCgroupV1":          false,
		"failSwapOn":            false,
		"protectKernelDefaults": n.Node.ProtectKernelDefaults,

		// The kubelet makes the rest the limit of all pods together.
		"kubeReserved":   object{"memory": kibibytes(reserve.Skerry)},
		"systemReserved": object{"memory": kibibytes(reserve.Host)},
		"evictionHard": object{
			"memory.available": kibibytes(reserve.Eviction),
			// Evicting pods does not mend a disk that something else has filled.
			"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%", "imagefs.inodesFree": "0%",
		},

		"logging": object{"format": upstream.LogFormat},
	}
	if host.Restricted() {
		config["oomScoreAdj"] = 0
	}
	return config
}

// stageTaints writes the last drop-in, so that a user's kubelet config cannot drop --node-taint.
func (n *node) stageTaints() error {
	var taints []corev1.Taint
	for _, text := range n.Node.Taints {
		pair, effect, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	if taints == nil {
		return nil
	}
	config, err := yaml.Marshal(map[string]any{"apiVersion": kubeletAPI, "kind": kubeletKind, "registerWithTaints": taints})
	return errors.Join(err, atomicfile.Write(filepath.Join(kubeletDropIns, "taints.conf"), config, 0o600))
}

func kibibytes(bytes int64) string { return fmt.Sprint(bytes>>10, "Ki") }

// staticPods returns the folder of static pods if there is one. Watching one
// that is missing would cost a retry every few seconds.
func (n *node) staticPods() string {
	dir := n.DataDir.Join("agent", "pod-manifests")
	if _, err := os.Stat(dir); err != nil {
		return ""
	}
	return dir
}

// stageKubeletDropIns layers a user's config= and config-dir= over our config,
// which they would otherwise replace, and returns the remaining arguments.
func stageKubeletDropIns(args []string) (rest []string, err error) {
	var files []string
	for _, arg := range args {
		key, path, _ := strings.Cut(arg, "=")
		if key != "config" && key != "config-dir" {
			rest = append(rest, arg)
			continue
		}
		if _, err := os.Stat(path); err != nil {
			return nil, upstream.Refused("kubelet-arg", err)
		}
		path, _ = filepath.Abs(path)
		if key == "config" {
			files = slices.Insert(files, 0, path)
			continue
		}
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == ".conf" {
				files = append(files, filepath.Join(path, entry.Name()))
			}
		}
	}
	errs := []error{os.RemoveAll(kubeletDropIns), os.MkdirAll(kubeletDropIns, 0o700)}
	for i, file := range files {
		errs = append(errs, os.Symlink(file, filepath.Join(kubeletDropIns, fmt.Sprintf("%03d-%s.conf", i, filepath.Base(file)))))
	}
	return rest, errors.Join(errs...)
}

// checkKubelet passes once this boot's kubelet has told the API that it is Ready.
func (n *node) checkKubelet(context.Context) error {
	self, err := n.nodes.Lister().Get(n.Node.Name)
	if err != nil || !n.hub.KubeletSeen() {
		return errors.New("the node has not registered yet")
	}
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if self.Status.NodeInfo.BootID != strings.TrimSpace(string(bootID)) {
		return errors.New("the node has not reported since it booted")
	}
	var pressure error
	for _, c := range self.Status.Conditions {
		switch c.Type {
		case corev1.NodeReady:
			if c.Status == corev1.ConditionTrue {
				continue
			}
			if n.Cluster.FlannelBackend == "none" && strings.Contains(c.Message, "NetworkPluginNotReady") {
				return health.Warning(health.Problemf("install a CNI", "the node is not Ready, because it has no pod network"))
			}
			return fmt.Errorf("the node is not Ready: %s", c.Message)
		case corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure:
			if c.Status == corev1.ConditionTrue {
				pressure = health.Problemf("free some, or pods will be evicted", "%s", c.Message)
			}
		}
	}
	return health.Warning(pressure)
}

// plainHTTP asks listeners on loopback.
func plainHTTP() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
}
