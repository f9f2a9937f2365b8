// Package storage provisions local-path volumes. It only writes objects: a node
// makes a volume's folder as it first mounts it, and deletes it when told to.
package storage

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	helpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/server/internal/addon"
)

// provisioner is k3s's, so that its users' own classes work.
const provisioner = "rancher.io/local-path"

const (
	// finalizer keeps a volume's object until its folder is dealt with.
	finalizer      = wire.VolumeLabel
	nodeAnnotation = "skerry.internal/node"
	maxFileName    = 255
)

type controller struct {
	addon.API
	root    string
	claims  corelisters.PersistentVolumeClaimLister
	volumes corelisters.PersistentVolumeLister
	nodes   corelisters.NodeLister
	classes storagelisters.StorageClassLister
}

// New returns the controller of volumes under root.
func New(api addon.API, root string) addon.Run {
	core, classes := api.Informers.Core().V1(), api.Informers.Storage().V1().StorageClasses()
	c := controller{api, root, core.PersistentVolumeClaims().Lister(), core.PersistentVolumes().Lister(), core.Nodes().Lister(), classes.Lister()}
	return addon.Loop(supervise.NewTrigger(), func(ctx context.Context) error {
		var errs []error
		for _, claim := range addon.Sorted(c.claims.List(labels.Everything())) {
			errs = append(errs, c.provision(ctx, claim))
		}
		return errors.Join(append(errs, c.reclaim(ctx))...)
	}, core.PersistentVolumeClaims().Informer(), core.PersistentVolumes().Informer(), core.Nodes().Informer(), classes.Informer(), api.Documents.Informer)
}

func (c controller) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	class, _ := c.classes.Get(helpers.GetPersistentVolumeClaimClass(claim))
	if class == nil || class.Provisioner != provisioner || claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil ||
		claim.Annotations[helpers.AnnStorageProvisioner] != provisioner {
		return nil
	}
	node, _ := c.nodes.Get(claim.Annotations[helpers.AnnSelectedNode])
	if why := unsupported(claim, class, node); why != "" {
		c.Events.Warn(ctx, corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), claim, "ProvisioningFailed", why)
		return nil
	}
	volume := c.volumeFor(claim, class, node)
	if known, _ := c.volumes.Get(volume.Name); known != nil {
		return nil
	}
	if _, err := c.Client.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{FieldManager: addon.Manager}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

func unsupported(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, node *corev1.Node) string {
	switch spec := claim.Spec; {
	case slices.Contains(spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(spec.AccessModes, corev1.ReadOnlyMany):
		return "A local-path volume is on one node. Ask for ReadWriteOnce or ReadWriteOncePod"
	case ptr.Deref(spec.VolumeMode, "") == corev1.PersistentVolumeBlock:
		return "A local-path volume is a folder. Ask for volumeMode Filesystem"
	case spec.DataSource != nil || spec.DataSourceRef != nil || spec.Selector != nil:
		return "A local-path volume starts empty and has no labels. Remove dataSource and selector"
	case len(class.Parameters) > 0:
		return "local-path takes no parameters. Remove those of the StorageClass " + class.Name
	case node == nil && claim.Annotations[helpers.AnnSelectedNode] != "":
		return "The node that was chosen for it is gone. Remove the annotation " + helpers.AnnSelectedNode
	case node == nil:
		return "A local-path volume is made where its first pod runs. Give the StorageClass volumeBindingMode WaitForFirstConsumer"
	}
	return ""
}

func (c controller) volumeFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, node *corev1.Node) *corev1.PersistentVolume {
	name := "pvc-" + string(claim.UID)
	folder := strings.Join([]string{name, claim.Namespace, claim.Name}, "_")
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Finalizers: []string{finalizer}, Labels: map[string]string{wire.VolumeLabel: "true"},
			Annotations: map[string]string{helpers.AnnDynamicallyProvisioned: provisioner, nodeAnnotation: node.Name},
		},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: class.Name, AccessModes: claim.Spec.AccessModes, MountOptions: class.MountOptions,
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: claim.Spec.Resources.Requests[corev1.ResourceStorage]},
			PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
			PersistentVolumeSource:        corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: path.Join(c.root, folder[:min(len(folder), maxFileName)])}},
			ClaimRef:                      &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{
					Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{cmp.Or(node.Labels[corev1.LabelHostname], node.Name)},
				}},
			}}}},
		},
	}
}

// reclaim asks nodes to delete the released volumes, and waits for their word.
func (c controller) reclaim(ctx context.Context) error {
	doomed := map[string][]wire.Volume{}
	var errs []error
	for _, volume := range addon.Sorted(c.volumes.List(labels.Everything())) {
		if !slices.Contains(volume.Finalizers, finalizer) || volume.Spec.Local == nil {
			continue
		}
		node, _ := c.nodes.Get(volume.Annotations[nodeAnnotation])
		deletes := volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
		released := deletes && volume.Status.Phase == corev1.VolumeReleased
		switch {
		case released && node != nil && !slices.Contains(strings.Split(node.Annotations[wire.DeletedVolumesAnnotation], ","), volume.Name):
			doomed[node.Name] = append(doomed[node.Name], wire.Volume{Name: volume.Name, Path: volume.Spec.Local.Path})
		case released, volume.DeletionTimestamp != nil && volume.Status.Phase != corev1.VolumeBound:
			errs = append(errs, addon.Settled(c.forget(ctx, volume)))
		}
	}
	return errors.Join(append(errs, addon.Publish(ctx, c.Documents, wire.VolumesDocument, doomed))...)
}

// forget deletes first. With the finalizer gone, nothing would come back to it.
func (c controller) forget(ctx context.Context, volume *corev1.PersistentVolume) error {
	volumes := c.Client.CoreV1().PersistentVolumes()
	if volume.DeletionTimestamp == nil {
		return volumes.Delete(ctx, volume.Name, *metav1.NewRVDeletionPrecondition(volume.ResourceVersion))
	}
	volume = volume.DeepCopy()
	volume.Finalizers = slices.DeleteFunc(volume.Finalizers, func(f string) bool { return f == finalizer })
	_, err := volumes.Update(ctx, volume, metav1.UpdateOptions{FieldManager: addon.Manager})
	return err
}
