package apiserver

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/apis/core"

	"skerry/internal/wire"
)

// ownTolerations runs before upstream's admission, the last moment at which an
// author's tolerations can be told from the defaults. It marks the author's,
// so that nearly all pods stay just as upstream makes them.
type ownTolerations struct{}

func (ownTolerations) Handles(operation admission.Operation) bool {
	return operation == admission.Create
}

func (ownTolerations) Admit(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	pod, ok := a.GetObject().(*core.Pod)
	if !ok || a.GetSubresource() != "" {
		return nil
	}
	var keys []string
	for _, t := range pod.Spec.Tolerations {
		if t.TolerationSeconds != nil && wire.LooksDefault(t.Key, string(t.Operator), string(t.Effect)) {
			keys = append(keys, t.Key)
		}
	}
	if len(keys) > 0 {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, wire.OwnTolerationsAnnotation, strings.Join(keys, ","))
	}
	return nil
}
