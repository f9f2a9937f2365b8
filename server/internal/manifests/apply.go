package manifests

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/manifest"
	"skerry/server/internal/addon"
)

const (
	manager = "skerry-manifests"
	// sourceAnnotation names an object's file. Only that file can prune it.
	sourceAnnotation = "skerry.internal/manifest"
	// A file's record is a ConfigMap in kube-system that lists its objects under this key.
	recordKey = "v1.json"
)

// ref names an object in any version.
type ref struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// refOf is the same whether the kind has namespaces or not, which may be unknown yet.
func refOf(o manifest.Object) ref {
	return ref{o.GroupVersionKind().Group, o.GetKind(), cmp.Or(o.GetNamespace(), metav1.NamespaceDefault), o.GetName()}
}

// rank puts first what others depend on, and last what could refuse them.
func rank(r ref) int {
	switch r.Kind {
	case "Namespace", "CustomResourceDefinition":
		return 0
	case "ServiceAccount", "ClusterRole", "Role", "PriorityClass", "StorageClass", "RuntimeClass", "IngressClass",
		"NetworkPolicy", "ResourceQuota", "LimitRange", "Secret", "ConfigMap", "HelmChartConfig":
		return 1
	case "ClusterRoleBinding", "RoleBinding", "Service", "PersistentVolume", "PersistentVolumeClaim":
		return 2
	case "APIService", "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration":
		return 4
	}
	return 3
}

// holdsData reports whether deleting an object can delete what applying it does not bring back.
func holdsData(r ref) bool {
	return slices.Contains([]string{"Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim", "HelmChart"}, r.Kind)
}

// pass is one look at the cluster, with its kinds as they are now.
type pass struct {
	addon.API
	server string
	mapper meta.RESTMapper
}

func (p pass) resource(r ref, versions ...string) (client dynamic.ResourceInterface, namespaced bool, err error) {
	mapping, err := p.mapper.RESTMapping(schema.GroupKind{Group: r.Group, Kind: r.Kind}, versions...)
	if err != nil {
		return nil, false, err
	}
	if mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		return p.Dynamic.Resource(mapping.Resource), false, nil
	}
	return p.Dynamic.Resource(mapping.Resource).Namespace(r.Namespace), true, nil
}

func (p pass) apply(ctx context.Context, file string, from packed) error {
	o := manifest.Object{Unstructured: &unstructured.Unstructured{}, Place: from.place}
	if err := o.UnmarshalJSON(from.json); err != nil {
		return err
	}
	client, namespaced, err := p.resource(from.ref, o.GroupVersionKind().Version)
	if meta.IsNoMatchError(err) {
		return health.Problemf("add its CustomResourceDefinition, or correct apiVersion and kind", "%s: the cluster has no kind %s in %s", o.Place, o.GetKind(), o.GetAPIVersion())
	}
	if err == nil {
		err = patch(ctx, client, file, o.Unstructured, namespaced)
	}
	if err != nil {
		return health.Problemf("correct the object; Skerry keeps trying", "%s: %s %s: %w", o.Place, o.GetKind(), o.GetName(), withoutValues(o, err))
	}
	return nil
}

func patch(ctx context.Context, client dynamic.ResourceInterface, file string, o *unstructured.Unstructured, namespaced bool) error {
	// People save what `kubectl get -o yaml` prints.
	for _, field := range []string{"resourceVersion", "uid", "managedFields", "creationTimestamp", "generation"} {
		unstructured.RemoveNestedField(o.Object, "metadata", field)
	}
	if !namespaced {
		o.SetNamespace("")
	}
	if annotations, _, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", "annotations"); annotations == nil {
		unstructured.RemoveNestedField(o.Object, "metadata", "annotations")
	}
	if err := unstructured.SetNestedField(o.Object, file, "metadata", "annotations", sourceAnnotation); err != nil {
		return errors.New("metadata.annotations is not a map")
	}
	body, err := o.MarshalJSON()
	if err == nil {
		_, err = client.Patch(ctx, o.GetName(), types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: manager, Force: new(true), FieldValidation: metav1.FieldValidationStrict})
	}
	return err
}

// withoutValues keeps a Secret's content, which a type error quotes, out of the log.
func withoutValues(o manifest.Object, err error) error {
	if o.GetKind() != "Secret" || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return err
	}
	return errors.New("it was refused; check its fields, that every value is in quotes, and that those under data are base64")
}

// recordName is each server's own, so that one with an older copy of a file prunes nothing that is newer.
func (p pass) recordName(file string) string {
	return fmt.Sprintf("skerry-manifest-%.8x", sha256.Sum256([]byte(p.server+"/"+file)))
}

func (p pass) recorded(ctx context.Context, file string) (refs []ref, err error) {
	record, err := p.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, p.recordName(file), metav1.GetOptions{})
	if err != nil {
		return nil, addon.Settled(err)
	}
	if json.Unmarshal([]byte(record.Data[recordKey]), &refs) != nil {
		return nil, health.Problemf("run the release that wrote it, or delete it", "the record of %s, the ConfigMap kube-system/%s, is damaged or of a newer format", file, record.Name)
	}
	return refs, nil
}

func (p pass) record(ctx context.Context, file string, refs []ref) error {
	records := p.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	if len(refs) == 0 {
		return addon.Settled(records.Delete(ctx, p.recordName(file), metav1.DeleteOptions{}))
	}
	text, _ := json.Marshal(refs) // it has only texts
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: p.recordName(file)}, Data: map[string]string{"file": file, recordKey: string(text)}}
	_, err := records.Update(ctx, record, metav1.UpdateOptions{FieldManager: manager})
	if apierrors.IsNotFound(err) {
		_, err = records.Create(ctx, record, metav1.CreateOptions{FieldManager: manager})
	}
	return err
}

// prune deletes what a file once had, and that is not among the wanted.
func (p pass) prune(ctx context.Context, file string, had, wanted []ref) error {
	for _, r := range slices.Backward(had) {
		if slices.Contains(wanted, r) {
			continue
		}
		client, namespaced, err := p.resource(r)
		if meta.IsNoMatchError(err) {
			continue
		} else if err != nil {
			return err
		}
		// Files often give a namespace to an object that has none.
		if !namespaced && slices.ContainsFunc(wanted, func(w ref) bool { return w == ref{r.Group, r.Kind, w.Namespace, r.Name} }) {
			continue
		}
		live, err := client.Get(ctx, r.Name, metav1.GetOptions{})
		if err == nil && live.GetAnnotations()[sourceAnnotation] == file {
			log.Infof("Deleting %s %s, which %s no longer has", r.Kind, r.Name, file)
			err = client.Delete(ctx, r.Name, metav1.DeleteOptions{
				Preconditions: metav1.NewUIDPreconditions(string(live.GetUID())), PropagationPolicy: new(metav1.DeletePropagationBackground),
			})
		}
		if err := addon.Settled(err); err != nil {
			return fmt.Errorf("%s: cannot delete %s %s: %w", file, r.Kind, r.Name, err)
		}
	}
	return nil
}
