package helm

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/helmjob"
)

type helmChart struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              helmjob.Spec `json:"spec"`
	Status            chartStatus  `json:"status"`
}

type helmChartConfig struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              helmjob.Overrides `json:"spec"`
}

type chartStatus struct {
	Conditions   []metav1.Condition `json:"conditions,omitempty"`
	Revision     int                `json:"revision,omitempty"`
	ChartVersion string             `json:"chartVersion,omitempty"`
	// Namespace is where the release is, which the spec may no longer say.
	Namespace string `json:"namespace,omitempty"`
	// Digest stands for all that the last job was given, and Failures counts the tries with it.
	Digest   string `json:"digest,omitempty"`
	Failures int    `json:"failures,omitempty"`
	// Deployed is set once one of them has succeeded.
	Deployed bool `json:"deployed,omitempty"`
	// Aborted is set when the failure policy forbids another.
	Aborted bool `json:"aborted,omitempty"`
}
