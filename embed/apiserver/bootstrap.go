package apiserver

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-helpers/auth/rbac/reconciliation"
	scheduling "k8s.io/kubernetes/pkg/apis/scheduling/v1"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
	schedulingrest "k8s.io/kubernetes/pkg/registry/scheduling/rest"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"

	"skerry/internal/log"
	"skerry/internal/supervise"
)

// A step stores one built-in object, and can be repeated.
type step func(context.Context) error

// Upstream's hooks of these names sleep for a second, then write one object at a time.
var bootstrapHooks = map[string]struct {
	group string
	steps func(kubernetes.Interface) []step
}{
	rbacrest.PostStartHookName:       {rbacv1.GroupName, rbacSteps},
	schedulingrest.PostStartHookName: {scheduling.GroupName, priorityClassSteps},
}

// hastenBootstrap keeps those hooks out of the servers made from config, and
// returns a function that adds ours. They store the same objects, side by side,
// so that the writes share their syncs.
func hastenBootstrap(config *genericapiserver.Config) (add func(*genericapiserver.GenericAPIServer)) {
	var replaced []string
	for name, hook := range bootstrapHooks {
		if !config.DisabledPostStartHooks.Has(name) && config.MergedResourceConfig.AnyResourceForGroupEnabled(hook.group) {
			replaced = append(replaced, name)
		}
	}
	config.DisabledPostStartHooks.Insert(replaced...)
	return func(server *genericapiserver.GenericAPIServer) {
		config.DisabledPostStartHooks.Delete(replaced...) // the servers share this set
		for _, name := range replaced {
			server.AddPostStartHookOrDie(name, func(hook genericapiserver.PostStartHookContext) error {
				client, err := kubernetes.NewForConfig(hook.LoopbackClientConfig)
				if err == nil {
					persist(hook, bootstrapHooks[name].steps(client))
				}
				return err
			})
		}
	}
}

// persist repeats each step until it succeeds or ctx ends.
func persist(ctx context.Context, steps []step) {
	var group errgroup.Group
	group.SetLimit(16)
	began, warning := time.Now(), rate.Sometimes{Interval: time.Minute}
	for _, s := range steps {
		group.Go(func() error {
			backoff := supervise.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
			for err := s(ctx); err != nil && supervise.Sleep(ctx, backoff.Next()); err = s(ctx) {
				if time.Since(began) > 30*time.Second {
					warning.Do(func() {
						log.Warnf("The API server is not ready until it can store a built-in role or priority class: %v", err)
					})
				}
			}
			return nil
		})
	}
	_ = group.Wait()
}

func rbacSteps(client kubernetes.Interface) (steps []step) {
	rbac, namespaces := client.RbacV1(), client.CoreV1().Namespaces()
	role := func(owner reconciliation.RuleOwner, through reconciliation.RuleOwnerModifier) {
		steps = append(steps, func(context.Context) error {
			_, err := (&reconciliation.ReconcileRoleOptions{Role: owner, Client: through, Confirm: true}).Run()
			return err
		})
	}
	binding := func(b reconciliation.RoleBinding, through reconciliation.RoleBindingModifier) {
		steps = append(steps, func(context.Context) error {
			_, err := (&reconciliation.ReconcileRoleBindingOptions{RoleBinding: b, Client: through, Confirm: true}).Run()
			return err
		})
	}
	for _, r := range slices.Concat(bootstrappolicy.ClusterRoles(), bootstrappolicy.ControllerRoles()) {
		role(reconciliation.ClusterRoleRuleOwner{ClusterRole: &r}, reconciliation.ClusterRoleModifier{Client: rbac.ClusterRoles()})
	}
	for _, b := range slices.Concat(bootstrappolicy.ClusterRoleBindings(), bootstrappolicy.ControllerRoleBindings()) {
		binding(reconciliation.ClusterRoleBindingAdapter{ClusterRoleBinding: &b}, reconciliation.ClusterRoleBindingClientAdapter{Client: rbac.ClusterRoleBindings()})
	}
	for _, roles := range bootstrappolicy.NamespaceRoles() {
		for _, r := range roles {
			role(reconciliation.RoleRuleOwner{Role: &r}, reconciliation.RoleModifier{Client: rbac, NamespaceClient: namespaces})
		}
	}
	for _, bindings := range bootstrappolicy.NamespaceRoleBindings() {
		for _, b := range bindings {
			binding(reconciliation.RoleBindingAdapter{RoleBinding: &b}, reconciliation.RoleBindingClientAdapter{Client: rbac, NamespaceClient: namespaces})
		}
	}
	return steps
}

func priorityClassSteps(client kubernetes.Interface) (steps []step) {
	classes := client.SchedulingV1().PriorityClasses()
	for _, class := range scheduling.SystemPriorityClasses() {
		steps = append(steps, func(ctx context.Context) error {
			_, err := classes.Get(ctx, class.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				_, err = classes.Create(ctx, class, metav1.CreateOptions{})
			}
			return err
		})
	}
	return steps
}
