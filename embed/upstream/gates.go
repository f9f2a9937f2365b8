package upstream

import (
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/metrics/features"
)

// SetGateDefaults must come before any component makes its flags, which can still override it.
func SetGateDefaults() error {
	// Native histograms gain buckets in every burst, and those pin its garbage's pages.
	return feature.DefaultMutableFeatureGate.OverrideDefault(features.NativeHistograms, false)
}
