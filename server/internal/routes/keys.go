package routes

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"

	"skerry/internal/wire"
	"skerry/server/internal/addon"
)

const (
	keysLabel = "skerry.internal/ingress-keys"
	keysRole  = "skerry:ingress-keys"
)

// secretName changes with the nodes that may read it. One that loses the
// right keeps its open watch, but that is then on a Secret that is gone.
func secretName(nodes []string) string {
	return fmt.Sprintf("ingress-keys-%.6x", sha256.Sum256(fmt.Append(nil, nodes)))
}

// publishKeys lets the ingress nodes, and no others, read the keys that routes name.
func (c *controller) publishKeys(ctx context.Context, name string, nodes []string, keys map[string][]byte) error {
	if c.granted != name {
		if err := c.grant(ctx, name, nodes); err != nil {
			return err
		}
		c.granted = name
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{keysLabel: "true"}}, Data: keys}
	secrets := c.Client.CoreV1().Secrets(wire.SystemNamespace)
	stored, err := c.secrets.Secrets(wire.SystemNamespace).Get(name)
	if err != nil {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: addon.Manager})
	} else if !reflect.DeepEqual(stored.Data, keys) {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: addon.Manager})
	}
	if err != nil {
		c.granted = "" // its namespace may have gone
	}
	return err
}

func (c *controller) grant(ctx context.Context, secret string, nodes []string) error {
	binding := rbacapply.RoleBinding(keysRole, wire.SystemNamespace).WithRoleRef(rbacapply.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("Role").WithName(keysRole))
	for _, node := range nodes {
		binding.WithSubjects(rbacapply.Subject().WithAPIGroup(rbacv1.GroupName).WithKind(rbacv1.UserKind).WithName(wire.NodeUser(node)))
	}
	role := rbacapply.Role(keysRole, wire.SystemNamespace).WithRules(
		rbacapply.PolicyRule().WithAPIGroups("").WithResources("secrets").WithResourceNames(secret).WithVerbs("get", "list", "watch"))
	force := metav1.ApplyOptions{FieldManager: addon.Manager, Force: true}
	// In this order, no former node can read the new Secret.
	_, err := c.Client.RbacV1().RoleBindings(wire.SystemNamespace).Apply(ctx, binding, force)
	if err == nil {
		_, err = c.Client.RbacV1().Roles(wire.SystemNamespace).Apply(ctx, role, force)
	}
	return err
}

// dropKeys deletes all such Secrets but the current one.
func (c *controller) dropKeys(ctx context.Context, current string) (err error) {
	for _, secret := range addon.Sorted(c.secrets.Secrets(wire.SystemNamespace).List(labels.SelectorFromSet(labels.Set{keysLabel: "true"}))) {
		if secret.Name != current {
			err = errors.Join(err, addon.Settled(c.Client.CoreV1().Secrets(secret.Namespace).Delete(ctx, secret.Name, metav1.DeleteOptions{})))
		}
	}
	return err
}
