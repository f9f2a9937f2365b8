package apiserver

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/kubernetes/pkg/apis/core"
)

// subnetGuard keeps a node from setting its own pod subnet, which NodeRestriction
// allows. Routes and tunnels follow subnets, so it could draw another node's traffic.
type subnetGuard struct{}

func (subnetGuard) Handles(op admission.Operation) bool {
	return op == admission.Create || op == admission.Update
}

func (subnetGuard) Validate(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	node, ok := a.GetObject().(*core.Node)
	if !ok || !slices.Contains(a.GetUserInfo().GetGroups(), user.NodesGroup) {
		return nil
	}
	var given []string
	if old, ok := a.GetOldObject().(*core.Node); ok {
		given = old.Spec.PodCIDRs
	}
	if !slices.Equal(node.Spec.PodCIDRs, given) {
		return admission.NewForbidden(a, errors.New("a node cannot choose its pod subnet"))
	}
	return nil
}
