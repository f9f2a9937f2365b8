package helm

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// helmChart has the fields of k3s's HelmChart that mean something here.
type helmChart struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              chartSpec   `json:"spec"`
	Status            chartStatus `json:"status"`
}

type chartSpec struct {
	Chart           string `json:"chart"`
	ChartContent    string `json:"chartContent"`
	Repo            string `json:"repo"`
	Version         string `json:"version"`
	TargetNamespace string `json:"targetNamespace"`
	CreateNamespace bool   `json:"createNamespace"`
	TakeOwnership   bool   `json:"takeOwnership"`

	Overrides `json:",inline"`
	Set       map[string]any `json:"set"`

	Timeout      *metav1.Duration `json:"timeout"`
	BackOffLimit *int             `json:"backOffLimit"`

	RepoCA                string                      `json:"repoCA"`
	RepoCAConfigMap       corev1.LocalObjectReference `json:"repoCAConfigMap"`
	AuthSecret            corev1.LocalObjectReference `json:"authSecret"`
	DockerRegistrySecret  corev1.LocalObjectReference `json:"dockerRegistrySecret"`
	AuthPassCredentials   bool                        `json:"authPassCredentials"`
	PlainHTTP             bool                        `json:"plainHTTP"`
	InsecureSkipTLSVerify bool                        `json:"insecureSkipTLSVerify"`
}

// Overrides are the fields that a HelmChartConfig has too.
type Overrides struct {
	ValuesContent string `json:"valuesContent"`
	ValuesSecrets []struct {
		Name          string   `json:"name"`
		Keys          []string `json:"keys"`
		IgnoreUpdates bool     `json:"ignoreUpdates"`
	} `json:"valuesSecrets"`
	FailurePolicy string `json:"failurePolicy"`
}

type helmChartConfig struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              Overrides `json:"spec"`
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
