package builtin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	nodeapply "k8s.io/client-go/applyconfigurations/node/v1"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"skerry/internal/wire"
)

const nodeRoleName = "skerry:node"

// nodeRole lets nodes read what their network and DNS need, on top of what
// the Node authorizer gives a kubelet.
func (o *Objects) nodeRole(ctx context.Context) error {
	read := func(group string, resources ...string) *rbacapply.PolicyRuleApplyConfiguration {
		return rbacapply.PolicyRule().WithAPIGroups(group).WithResources(resources...).WithVerbs("get", "list", "watch")
	}
	role := rbacapply.ClusterRole(nodeRoleName).WithLabels(ours()).WithRules(
		read("", "nodes", "namespaces", "services"),
		read("discovery.k8s.io", "endpointslices"),
		read("networking.k8s.io", "servicecidrs", "networkpolicies"),
		rbacapply.PolicyRule().WithAPIGroups("events.k8s.io").WithResources("events").WithVerbs("create", "patch"),
	)
	if _, err := o.client.RbacV1().ClusterRoles().Apply(ctx, role, apply); err != nil {
		return err
	}
	binding := rbacapply.ClusterRoleBinding(nodeRoleName).WithLabels(ours()).
		WithRoleRef(rbacapply.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("ClusterRole").WithName(nodeRoleName)).
		WithSubjects(rbacapply.Subject().WithAPIGroup(rbacv1.GroupName).WithKind(rbacv1.GroupKind).WithName(wire.NodeGroup))
	_, err := o.client.RbacV1().ClusterRoleBindings().Apply(ctx, binding, apply)
	return err
}

// runtimeClasses makes a class for each optional runtime that some node has.
// One that a user already made is theirs.
func (o *Objects) runtimeClasses(ctx context.Context) error {
	if !o.cluster.Enabled("runtimes") {
		return nil
	}
	nodes, err := o.nodes.List(labels.Everything())
	if err != nil {
		return err
	}
	done := map[string]bool{}
	classes := o.client.NodeV1().RuntimeClasses()
	for _, node := range nodes {
		for _, name := range optionalRuntimes(node) {
			if done[name] {
				continue
			}
			done[name] = true
			_, err := classes.Get(ctx, name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				_, err = classes.Apply(ctx, nodeapply.RuntimeClass(name).WithLabels(ours()).WithHandler(name), apply)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// optionalRuntimes counts only known ones, because a node names its own handlers.
func optionalRuntimes(node *corev1.Node) (names []string) {
	for _, handler := range node.Status.RuntimeHandlers {
		if slices.Contains([]string{"crun", "nvidia", "nvidia-cdi", "nvidia-experimental"}, handler.Name) {
			names = append(names, handler.Name)
		}
	}
	return names
}

// serverLabel gives the server's node the role that it may not claim itself.
func (o *Objects) serverLabel(ctx context.Context) error {
	const label = "node-role.kubernetes.io/control-plane"
	node, _ := o.nodes.Get(o.node)
	if node == nil || metav1.HasLabel(node.ObjectMeta, label) {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"true"}}}`, label)
	_, err := o.client.CoreV1().Nodes().Patch(ctx, o.node, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: manager})
	return err
}

func awaitsNoCloud(node *corev1.Node) bool {
	return metav1.HasAnnotation(node.ObjectMeta, wire.AddressesSetAnnotation) && slices.ContainsFunc(node.Spec.Taints, isCloudTaint)
}

func isCloudTaint(t corev1.Taint) bool { return t.Key == cloudapi.TaintExternalCloudProvider }

// cloudTaints frees the nodes that stand in for their own cloud provider. A
// node may not change its taints.
func (o *Objects) cloudTaints(ctx context.Context) error {
	nodes, err := o.nodes.List(labels.Everything())
	errs := []error{err}
	for _, node := range nodes {
		if awaitsNoCloud(node) {
			node = node.DeepCopy()
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isCloudTaint)
			_, err := o.client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{FieldManager: manager})
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
