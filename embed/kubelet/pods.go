package kubelet

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/kubernetes/pkg/api/v1/persistentvolume"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/apis/core"
	conversion "k8s.io/kubernetes/pkg/apis/core/v1"
	"k8s.io/kubernetes/pkg/printers"
	"k8s.io/kubernetes/pkg/printers/internalversion"
	"k8s.io/utils/ptr"
)

// VisitUses names each object that a kubelet reads to use a pod, a claim or a volume.
func VisitUses(o runtime.Object, visit func(resource, namespace, name string)) {
	switch o := o.(type) {
	case *corev1.Pod:
		in := func(resource string) func(string) bool {
			return func(name string) bool {
				visit(resource, o.Namespace, name)
				return true
			}
		}
		podutil.VisitPodSecretNames(o, in("secrets"))
		podutil.VisitPodConfigmapNames(o, in("configmaps"))
		in("serviceaccounts")(o.Spec.ServiceAccountName)
		for _, volume := range o.Spec.Volumes {
			if volume.PersistentVolumeClaim != nil {
				in("persistentvolumeclaims")(volume.PersistentVolumeClaim.ClaimName)
			} else if volume.Ephemeral != nil {
				in("persistentvolumeclaims")(ephemeral.VolumeClaimName(o, &volume))
			}
		}
		for _, claim := range o.Spec.ResourceClaims {
			in("resourceclaims")(ptr.Deref(claim.ResourceClaimName, ""))
		}
		for _, claim := range o.Status.ResourceClaimStatuses {
			in("resourceclaims")(ptr.Deref(claim.ResourceClaimName, ""))
		}
	case *corev1.PersistentVolumeClaim:
		visit("persistentvolumes", "", o.Spec.VolumeName)
	case *corev1.PersistentVolume:
		persistentvolume.VisitPVSecretNames(o, func(namespace, name string, forKubelet bool) bool {
			if forKubelet {
				visit("secrets", namespace, name)
			}
			return true
		})
	}
}

// PodTable returns the table that `kubectl get pods` prints.
func PodTable(pods []corev1.Pod) (*metav1.Table, error) {
	var list core.PodList
	if err := conversion.Convert_v1_PodList_To_core_PodList(&corev1.PodList{Items: pods}, &list, nil); err != nil {
		return nil, err
	}
	return printers.NewTableGenerator().With(internalversion.AddHandlers).GenerateTable(&list, printers.GenerateOptions{Wide: true})
}
