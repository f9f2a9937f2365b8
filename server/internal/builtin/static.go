package builtin

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"

	"skerry/internal/health"
	"skerry/internal/manifest"
	"skerry/internal/supervise"
)

//go:embed objects
var objects embed.FS

// Static keeps the add-ons' fixed objects.
type Static struct {
	Client dynamic.Interface
	// Enabled has the files in objects/, by their stems.
	Enabled map[string]bool
	// GatewayCRDs, if set, returns further objects as YAML. They are large, so they are looked at only at a start.
	GatewayCRDs func() ([]byte, error)

	current bool // whether all have had this release's content
}

// Run works until ctx ends. It holds up nothing: a user's webhook may refuse these until a node has started it.
func (s *Static) Run(ctx context.Context, report func(error)) error {
	report(nil)
	return supervise.Reconcile(ctx, nil, repairPeriod, health.WarnIfLasting(report), s.ensure)
}

// ensure brings back the missing ones, and removes those of disabled add-ons.
func (s *Static) ensure(ctx context.Context) error {
	var errs []error
	for _, name := range []string{"nodes", "local-storage", "traefik", "metrics-server", "helm"} { // the most urgent first
		if s.Enabled[name] || !s.current {
			text, err := objects.ReadFile("objects/" + name + ".yaml")
			errs = append(errs, err, s.ensureAll(ctx, name, text, s.Enabled[name]))
		}
	}
	if s.GatewayCRDs != nil && !s.current {
		text, err := s.GatewayCRDs()
		errs = append(errs, err, s.ensureAll(ctx, "gateway-api", text, true))
	}
	err := errors.Join(errs...)
	s.current = s.current || err == nil
	return err
}

func (s *Static) ensureAll(ctx context.Context, name string, text []byte, enabled bool) error {
	all, err := manifest.Parse(name, text)
	errs := []error{err}
	for _, o := range all {
		if err := s.ensureOne(ctx, o.Unstructured, enabled); err != nil {
			errs = append(errs, fmt.Errorf("making %s %s: %w", o.GetKind(), o.GetName(), err))
		}
	}
	return errors.Join(errs...)
}

func (s *Static) ensureOne(ctx context.Context, o *unstructured.Unstructured, enabled bool) error {
	resource, _ := meta.UnsafeGuessKindToResource(o.GroupVersionKind())
	client := s.Client.Resource(resource).Namespace(o.GetNamespace())
	live, err := client.Get(ctx, o.GetName(), metav1.GetOptions{})
	switch missing := apierrors.IsNotFound(err); {
	case missing && enabled:
	case err != nil:
		return ignoreNotFound(err)
	case live.GetLabels()[managedByLabel] != manager || changedByOthers(live) || len(live.GetAnnotations()) < len(o.GetAnnotations()):
		return nil // it is the user's now
	case !enabled && o.GetKind() != "CustomResourceDefinition": // whose objects would go with it
		return ignoreNotFound(client.Delete(ctx, o.GetName(), metav1.DeleteOptions{}))
	case !enabled || s.current:
		return nil
	}
	o.SetLabels(labels.Merge(o.GetLabels(), ours()))
	_, err = client.Apply(ctx, o.GetName(), o, apply)
	return err
}

// changedByOthers reports whether a user has made another class the default,
// upgraded a CRD, or the like.
func changedByOthers(live metav1.Object) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager != manager && entry.Subresource == ""
	})
}
