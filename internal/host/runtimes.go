package host

import "slices"

// Runtime is an OCI runtime that is installed on the host.
type Runtime struct {
	Name string // its RuntimeClass and containerd handler
	Path string
}

// Runtimes finds the crun and NVIDIA runtimes.
func Runtimes() []Runtime {
	// The GPU operator's toolkit comes first: it matches the driver that the operator installed.
	return findRuntimes(slices.Concat([]string{"/usr/local/nvidia/toolkit"}, pathFolders(), []string{"/usr/local/bin", "/usr/bin"}, sbinFolders))
}

func findRuntimes(folders []string) []Runtime {
	var found []Runtime
	for _, known := range []struct{ name, program string }{
		{"crun", "crun"},
		{"nvidia", "nvidia-container-runtime"},
		{"nvidia-experimental", "nvidia-container-runtime-experimental"},
		{"nvidia-cdi", "nvidia-container-runtime.cdi"},
	} {
		if path := findProgram(known.program, folders); path != "" {
			found = append(found, Runtime{Name: known.name, Path: path})
		}
	}
	return found
}
