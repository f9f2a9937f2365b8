package encryption

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/util/retry"

	"skerry/internal/admin"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/server/internal/keyring"
	"skerry/server/internal/servers"
)

// The stages of a rotation. Each ends only once every server has reached it, and
// is stored with the keys, so that a rotation goes on after any crash.
const (
	// Distributing has every server learn to read the new key.
	Distributing = "distributing"
	// Reencrypting has them write with it, and writes every Secret again.
	Reencrypting = "reencrypting"
	// Done still reads the old key, for a write that was under way all along.
	Done = admin.RotationDone
)

// Rotator rotates the key.
type Rotator struct {
	Keys     *keyring.Keeper
	Registry *servers.Registry
	Secrets  coreclient.SecretsGetter
	// Provider is the one that this server's settings ask for.
	Provider string
	// Wake must fire when the ring or the list of servers changes.
	Wake supervise.Trigger
}

// Routes serves `skerry secrets-encrypt`.
func (r Rotator) Routes(mux *http.ServeMux) {
	mux.Handle("GET "+admin.EncryptionRoute, localapi.Report(r.status))
	mux.Handle("POST "+admin.EncryptionRoute, localapi.Handle(func(ctx context.Context, _ struct{}) (admin.Encryption, error) {
		if r.Provider == None {
			return admin.Encryption{}, health.Problemf("start every server with --secrets-encryption=true", "Skerry does not encrypt this cluster's Secrets")
		}
		err := r.begin(ctx)
		return r.status(ctx), err
	}))
}

func (r Rotator) status(context.Context) admin.Encryption {
	ring := r.Keys.Ring()
	status := admin.Encryption{Enabled: encrypts(ring.Secrets.Active), Stage: ring.Secrets.Stage, Servers: []admin.EncryptionServer{}}
	if status.Enabled {
		status.Provider, status.ActiveKey = ring.Secrets.Active.Provider, ring.Secrets.Active.Name
	}
	for _, s := range r.Registry.Known() {
		status.Servers = append(status.Servers, admin.EncryptionServer{Name: s.Name, Current: s.Edition == ring.Edition})
	}
	return status
}

var errNoChange = errors.New("no change")

// advance applies step, unless another server has already left the stage.
func (r Rotator) advance(ctx context.Context, from keyring.Secrets, step func(*keyring.Secrets)) error {
	err := r.Keys.Change(ctx, func(ring *keyring.Ring) error {
		if now := ring.Secrets; now.Stage != from.Stage || now.Active.Name != from.Active.Name {
			return errNoChange
		}
		step(&ring.Secrets)
		return nil
	})
	if errors.Is(err, errNoChange) {
		return nil
	}
	return err
}

// begin leaves a rotation that is under way to go on.
func (r Rotator) begin(ctx context.Context) error {
	if err := r.Keys.Sync(ctx); err != nil {
		return err
	}
	keys := r.Keys.Ring().Secrets
	if keys.Stage != Done {
		return nil
	}
	// The key before the active one is about to go, so nothing may still need it.
	if keys.Other.Name != "" {
		if err := r.rewrite(ctx); err != nil {
			return err
		}
	}
	return r.advance(ctx, keys, func(s *keyring.Secrets) { s.Other, s.Stage = NewKey(r.Provider, time.Now()), Distributing })
}

// Run sees rotations through, until ctx ends.
func (r Rotator) Run(ctx context.Context, report func(error)) error {
	report(nil)
	return supervise.Reconcile(ctx, r.Wake, time.Hour, health.WarnIfLasting(report), r.step)
}

func (r Rotator) step(ctx context.Context) error {
	ring := r.Keys.Ring()
	keys := ring.Secrets
	if keys.Stage == Done && keys.Active.Provider == r.Provider {
		return nil
	}
	all, err := servers.List(ctx, r.Registry.Store)
	if err != nil {
		return err
	}
	if behind := servers.Behind(all, ring.Edition); len(behind) > 0 {
		return fmt.Errorf("the key of Secrets is being rotated: %w", servers.Awaited(behind))
	}
	switch {
	case len(all) == 0 || all[0].Name != r.Registry.Self.Name:
		return nil // one server is enough
	case keys.Stage == Distributing:
		return r.advance(ctx, keys, func(s *keyring.Secrets) { s.Active, s.Other, s.Stage = s.Other, s.Active, Reencrypting })
	case keys.Stage == Reencrypting:
		if err := r.rewrite(ctx); err != nil {
			return err
		}
		log.Infof("Every Secret is now stored with the key %s (%s)", keys.Active.Name, keys.Active.Provider)
		return r.advance(ctx, keys, func(s *keyring.Secrets) { s.Stage = Done })
	case slices.ContainsFunc(all, func(s servers.Server) bool { return s.Provider != r.Provider }):
		return nil // the settings are changing, one server at a time
	}
	return r.begin(ctx)
}

// rewrite updates every Secret with no change. The API server stores only the stale ones.
func (r Rotator) rewrite(ctx context.Context) error {
	all := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		return r.Secrets.Secrets(metav1.NamespaceAll).List(ctx, page)
	})
	all.PageSize, all.PageBufferSize = 50, 1
	return all.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		secret := item.(*corev1.Secret)
		name, secrets := secret.Name, r.Secrets.Secrets(secret.Namespace)
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			_, err := secrets.Update(ctx, secret, metav1.UpdateOptions{})
			if apierrors.IsConflict(err) {
				if newer, err := secrets.Get(ctx, name, metav1.GetOptions{}); err == nil {
					secret = newer
				}
			}
			return err
		})
		if err != nil && !apierrors.IsNotFound(err) {
			return health.Problemf("if a webhook or a policy is the cause, let the user system:skerry update Secrets",
				"cannot write the Secret %s/%s again: %w", secret.Namespace, name, err)
		}
		return nil
	})
}
