package controllermanager

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/cmd/kube-controller-manager/names"
)

// A sign of work is an object without which some controllers have nothing to do.
type sign struct {
	group, resource string
	// holds, if set, narrows which objects count.
	holds       func(any) bool
	controllers []string
}

// A controller that is named here waits for one of its signs. The others start at once: those
// for Deployments and Services, and any that checks settings or can exit as it is made.
var signs = []sign{
	{"", "replicationcontrollers", nil, []string{names.ReplicationControllerController}},
	{"", "resourcequotas", nil, []string{names.ResourceQuotaController}},
	{"apps", "daemonsets", nil, []string{names.DaemonSetController}},
	{"apps", "statefulsets", nil, []string{names.StatefulSetController}},
	{"autoscaling", "horizontalpodautoscalers", nil, []string{names.HorizontalPodAutoscalerController}},
	{"batch", "cronjobs", nil, []string{names.CronJobController}},
	{"batch", "jobs", nil, []string{names.JobController, names.TTLAfterFinishedController}},
	// A deleted Job's pods still need their finalizer removed.
	{"", "pods", when(func(p *corev1.Pod) bool { return len(p.Finalizers) > 0 }), []string{names.JobController}},

	{"", "persistentvolumeclaims", nil, []string{
		names.PersistentVolumeBinderController, names.PersistentVolumeExpanderController, names.PersistentVolumeClaimProtectionController,
	}},
	{"", "persistentvolumes", nil, []string{
		names.PersistentVolumeBinderController, names.PersistentVolumeProtectionController, names.PersistentVolumeAttachDetachController,
	}},
	{"", "pods", when(func(p *corev1.Pod) bool { return slices.ContainsFunc(p.Spec.Volumes, needsController) }), []string{
		names.PersistentVolumeAttachDetachController, names.EphemeralVolumeController,
	}},
	{"", "nodes", when(func(n *corev1.Node) bool { return len(n.Status.VolumesAttached) > 0 }), []string{names.PersistentVolumeAttachDetachController}},
	{"storage.k8s.io", "volumeattachments", nil, []string{names.PersistentVolumeAttachDetachController}},
	{"storage.k8s.io", "volumeattributesclasses", nil, []string{names.VolumeAttributesClassProtectionController}},

	{"resource.k8s.io", "resourceclaims", nil, []string{names.ResourceClaimController, names.DeviceTaintEvictionController}},
	{"resource.k8s.io", "resourceclaimtemplates", nil, []string{names.ResourceClaimController}},
	{"", "pods", when(func(p *corev1.Pod) bool { return len(p.Spec.ResourceClaims) > 0 }), []string{names.ResourceClaimController}},
	{"resource.k8s.io", "devicetaintrules", nil, []string{names.DeviceTaintEvictionController}},

	{"certificates.k8s.io", "certificatesigningrequests", nil, []string{
		names.CertificateSigningRequestApprovingController, names.CertificateSigningRequestCleanerController,
	}},
	{"admissionregistration.k8s.io", "validatingadmissionpolicies", nil, []string{names.ValidatingAdmissionPolicyStatusController}},
	{"storagemigration.k8s.io", "storageversionmigrations", nil, []string{names.StorageVersionMigratorController}},
}

// accounts names the service account of each controller in signs.
var accounts = map[string]string{
	names.ReplicationControllerController:              "replication-controller",
	names.ResourceQuotaController:                      "resourcequota-controller",
	names.DaemonSetController:                          "daemon-set-controller",
	names.StatefulSetController:                        "statefulset-controller",
	names.HorizontalPodAutoscalerController:            "horizontal-pod-autoscaler",
	names.CronJobController:                            "cronjob-controller",
	names.JobController:                                "job-controller",
	names.TTLAfterFinishedController:                   "ttl-after-finished-controller",
	names.PersistentVolumeBinderController:             "persistent-volume-binder",
	names.PersistentVolumeExpanderController:           "expand-controller",
	names.PersistentVolumeClaimProtectionController:    "pvc-protection-controller",
	names.PersistentVolumeProtectionController:         "pv-protection-controller",
	names.PersistentVolumeAttachDetachController:       "attachdetach-controller",
	names.EphemeralVolumeController:                    "ephemeral-volume-controller",
	names.VolumeAttributesClassProtectionController:    "volumeattributesclass-protection-controller",
	names.ResourceClaimController:                      "resource-claim-controller",
	names.DeviceTaintEvictionController:                names.DeviceTaintEvictionController,
	names.CertificateSigningRequestApprovingController: "certificate-controller",
	names.CertificateSigningRequestCleanerController:   "certificate-controller",
	names.ValidatingAdmissionPolicyStatusController:    names.ValidatingAdmissionPolicyStatusController,
	names.StorageVersionMigratorController:             names.StorageVersionMigratorController,
}

func when[T any](holds func(T) bool) func(any) bool {
	return func(object any) bool { return holds(object.(T)) }
}

// needsController is false for the kinds of volume that a kubelet makes by itself.
func needsController(v corev1.Volume) bool {
	return v.ConfigMap == nil && v.Secret == nil && v.Projected == nil && v.DownwardAPI == nil &&
		v.EmptyDir == nil && v.HostPath == nil && v.Image == nil
}
