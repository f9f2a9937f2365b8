package wire

import corev1 "k8s.io/api/core/v1"

const (
	// GraceAnnotation is a node's own --offline-grace.
	GraceAnnotation = "skerry.internal/offline-grace"
	// OwnTolerationsAnnotation lists the keys of those tolerations of a pod
	// that look like Kubernetes' defaults, but that its author wrote.
	OwnTolerationsAnnotation = "skerry.internal/own-tolerations"
)

// LooksDefault reports whether a toleration has the shape of those that
// Kubernetes gives every pod, for how long it stays on a node that is down.
func LooksDefault(key, operator, effect string) bool {
	return (key == corev1.TaintNodeNotReady || key == corev1.TaintNodeUnreachable) &&
		operator == string(corev1.TolerationOpExists) && effect == string(corev1.TaintEffectNoExecute)
}
