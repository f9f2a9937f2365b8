package doctor

import (
	"fmt"

	"skerry/internal/config"
	"skerry/internal/host"
)

// feature is a part of the kernel that pods rely on.
type feature struct {
	name, option, module string
	state                string // of the check, when the kernel lacks it
	otherwise            string // a setting that does without it
}

func neededFeatures(s *config.Settings) []feature {
	features := []feature{
		{"conntrack", "NF_CONNTRACK", "nf_conntrack", Failed, ""},
		{"seccomp", "SECCOMP_FILTER", "", Warning, ""},
	}
	if usesOverlay(s.Node) {
		features = append(features, feature{"overlayfs", "OVERLAY_FS", "overlay", Failed, "--snapshotter=native"})
	}
	// An agent that has yet to join does not know the backend.
	if backend := s.Cluster.FlannelBackend; backend != "none" && backend != "" {
		features = append(features,
			feature{"bridge", "BRIDGE", "bridge", Failed, ""},
			feature{"br_netfilter", "BRIDGE_NETFILTER", "br_netfilter", Warning, ""},
			feature{"veth", "VETH", "veth", Failed, ""})
	}
	switch s.Cluster.FlannelBackend {
	case "vxlan":
		features = append(features, feature{"vxlan", "VXLAN", "vxlan", Failed, "--flannel-backend=host-gw"})
	case "wireguard-native":
		features = append(features, feature{"wireguard", "WIREGUARD", "wireguard", Failed, "--flannel-backend=vxlan"})
	}
	return features
}

func usesOverlay(node config.Node) bool {
	return node.RuntimeEndpoint == "" && node.Snapshotter == "overlayfs"
}

func checkKernel(kernel host.Kernel, s *config.Settings) []Check {
	var findings []Check
	if !kernel.AtLeast(4, 19) {
		findings = warned(fmt.Sprintf("kernel %s is older than 4.19, so parts of Kubernetes may not work", kernel.Release), "upgrade the kernel")
	}
	var present, unknown []string
	for _, f := range neededFeatures(s) {
		switch kernel.Supports(f.option, f.module) {
		case host.Present:
			present = append(present, f.name)
		case host.Unknown:
			unknown = append(unknown, f.name)
		case host.Absent:
			findings = append(findings, Check{State: f.state, Detail: fmt.Sprintf("kernel %s lacks %s", kernel.Release, f.name), Fix: f.fix()})
		}
	}
	detail := kernel.Release
	if len(present) > 0 {
		detail += " with " + join(present)
	}
	if len(unknown) > 0 {
		detail += "; it does not say whether it has " + join(unknown)
	}
	return orPassed(findings, detail)
}

func (f feature) fix() string {
	fix := "boot a kernel with CONFIG_" + f.option
	if f.module != "" {
		fix = "install the kernel's extra modules (linux-modules-extra on Ubuntu) or " + fix
	}
	if f.otherwise != "" {
		fix += ", or use " + f.otherwise
	}
	return fix
}
