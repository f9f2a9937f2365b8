package apiserver

import (
	"context"

	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/apis/core"
)

// nodeGuard is the admission plugin behind Hooks.MayDeleteNode.
type nodeGuard func(ctx context.Context, name string) error

func (nodeGuard) Handles(operation admission.Operation) bool { return operation == admission.Delete }

func (g nodeGuard) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	node, ok := a.GetOldObject().(*core.Node)
	if !ok || g == nil {
		return nil
	}
	if err := g(ctx, node.Name); err != nil {
		return admission.NewForbidden(a, err)
	}
	return nil
}
