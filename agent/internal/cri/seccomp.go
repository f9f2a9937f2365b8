package cri

import (
	"encoding/json"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/internal/atomicfile"
)

// WritePauseProfile writes containerd's default seccomp profile, narrowed to what
// Skerry's pause program is: native, and with no capability. Compiling the rules
// for other architectures too would double the time that runc takes to start it.
func WritePauseProfile(path string) error {
	profile := seccomp.DefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}})
	profile.Architectures = nil
	text, err := json.Marshal(profile)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, 0o600)
}

// narrowSeccomp puts a profile in the place of a sandbox's default one. The pod's containers have their own.
func narrowSeccomp(sandbox *runtimeapi.PodSandboxConfig, profile string) {
	if asked := sandbox.GetLinux().GetSecurityContext().GetSeccomp(); profile != "" && asked != nil && asked.ProfileType == runtimeapi.SecurityProfile_RuntimeDefault {
		asked.ProfileType, asked.LocalhostRef = runtimeapi.SecurityProfile_Localhost, profile
	}
}
