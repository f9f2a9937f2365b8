package controllermanager

import (
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"
)

func TestEverySleeperHasAnAccountOfUpstreams(t *testing.T) {
	bindings := bootstrappolicy.ControllerRoleBindings()
	for _, s := range signs {
		for _, name := range s.controllers {
			if !slices.ContainsFunc(bindings, func(b rbacv1.ClusterRoleBinding) bool { return b.Subjects[0].Name == accounts[name] }) {
				t.Errorf("upstream gives no role to %q, the account of %s", accounts[name], name)
			}
		}
	}
}
