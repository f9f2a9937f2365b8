package upgrade

import (
	"fmt"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"skerry/internal/health"
	"skerry/internal/release"
)

// CheckJump refuses a downgrade, and a leap. A server passes through every
// minor version of Kubernetes, as its API server must; an agent that has been
// away may skip some.
func CheckJump(from, to release.Binary, server bool) error {
	var parsed [4]*utilversion.Version
	for i, text := range []string{from.Version, to.Version, from.Kubernetes, to.Kubernetes} {
		var err error
		if parsed[i], err = utilversion.ParseGeneric(text); err != nil {
			return health.Problemf("use a binary from a release", "%.40q is no version", text)
		}
	}
	skerryFrom, skerryTo, kubeFrom, kubeTo := parsed[0], parsed[1], parsed[2], parsed[3]
	switch {
	case release.Older(to.Version, from.Version), kubeTo.WithPatch(0).LessThan(kubeFrom.WithPatch(0)):
		return health.Problemf("to undo the last upgrade, run `skerry upgrade --rollback`",
			"%s with Kubernetes %s is older than the installed %s with %s", to.Version, to.Kubernetes, from.Version, from.Kubernetes)
	case skerryTo.Major() > skerryFrom.Major()+1:
		return health.Problemf(fmt.Sprintf("upgrade to a v%d release first", skerryFrom.Major()+1),
			"the jump from %s to %s is not supported", from.Version, to.Version)
	case kubeTo.Major() != kubeFrom.Major(), server && kubeTo.Minor() > kubeFrom.Minor()+1:
		return health.Problemf(fmt.Sprintf("upgrade to a release with Kubernetes %d.%d first", kubeFrom.Major(), kubeFrom.Minor()+1),
			"the jump from Kubernetes %s to %s is not supported", from.Kubernetes, to.Kubernetes)
	}
	return nil
}
