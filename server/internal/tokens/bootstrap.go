package tokens

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	api "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/util"

	"skerry/internal/health"
	"skerry/internal/token"
	"skerry/internal/wire"
	"skerry/server/internal/keyring"
)

// Store is every token that a server accepts. Bootstrap tokens are Secrets of
// Kubernetes' own format, but the API does not take them: they only join nodes.
type Store struct {
	Keys *keyring.Keeper
	// Agent is the password of the agent token, if there is one.
	Agent string
	// Rotated is called once the server token has changed.
	Rotated func() error
	// Secrets are those of kube-system.
	Secrets coreclient.SecretInterface
}

// IsServerToken reports whether secret lets a server join.
func (s Store) IsServerToken(secret string) bool { return equal(s.Keys.Ring().Token, secret) }

// Accepts reports whether secret lets an agent join.
func (s Store) Accepts(ctx context.Context, secret string) (bool, error) {
	if accepted := s.IsServerToken(secret) || s.Agent != "" && equal(s.Agent, secret); accepted || !(token.Token{Secret: secret}).IsBootstrap() {
		return accepted, nil
	}
	id, password, _ := strings.Cut(secret, ".")
	stored, err := s.Secrets.Get(ctx, util.BootstrapTokenSecretName(id), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	about := describe(stored)
	good := stored.Type == api.SecretTypeBootstrapToken && stored.DeletionTimestamp == nil &&
		slices.Contains(about.Usages, "authentication") && !expired(about) &&
		equal(string(stored.Data[api.BootstrapTokenSecretKey]), password)
	// A boot in the past must not bring an expired token back.
	if good && about.Expires != nil && time.Until(stored.CreationTimestamp.Time) > time.Hour {
		return false, wire.Refusef(wire.Busy, "set the server's time, or create another token; this node keeps trying",
			"the server's clock reads earlier than when the token was made, so it cannot tell whether that has expired")
	}
	return good, nil
}

// Create stores a bootstrap token, random unless wanted has one, and returns it in full.
func (s Store) Create(ctx context.Context, wanted token.Bootstrap) (token.Bootstrap, error) {
	made, err := token.Parse(cmp.Or(wanted.Token, token.NewBootstrap()))
	if err != nil || !made.IsBootstrap() {
		return wanted, health.Problemf("leave it out, or take one from `skerry token generate`", "a bootstrap token has the form [a-z0-9]{6}.[a-z0-9]{16}")
	}
	if err := util.ValidateUsages(wanted.Usages); err != nil {
		return wanted, err
	}
	for _, group := range wanted.Groups {
		if err := util.ValidateBootstrapGroupName(group); err != nil {
			return wanted, err
		}
	}
	id, password, _ := strings.Cut(made.Secret, ".")
	data := map[string]string{
		api.BootstrapTokenIDKey: id, api.BootstrapTokenSecretKey: password,
		api.BootstrapTokenDescriptionKey: wanted.Description, api.BootstrapTokenExtraGroupsKey: strings.Join(wanted.Groups, ","),
	}
	if wanted.Expires != nil {
		data[api.BootstrapTokenExpirationKey] = wanted.Expires.UTC().Format(time.RFC3339Nano)
	}
	for _, usage := range wanted.Usages {
		data[api.BootstrapTokenUsagePrefix+usage] = "true"
	}
	stored, err := s.Secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: util.BootstrapTokenSecretName(id)},
		Type:       api.SecretTypeBootstrapToken, StringData: data,
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		err = health.Problemf("delete it first", "there already is a token with the id %s", id)
	}
	if err != nil {
		return wanted, err
	}
	about := describe(stored)
	about.Token = full(s.Keys.Ring(), "", made.Secret)
	return about, nil
}

// List describes the bootstrap tokens that have not expired.
func (s Store) List(ctx context.Context) ([]token.Bootstrap, error) {
	secrets, err := s.Secrets.List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(api.SecretTypeBootstrapToken)})
	if err != nil {
		return nil, err
	}
	list := []token.Bootstrap{}
	for _, secret := range secrets.Items {
		list = append(list, describe(&secret))
	}
	return slices.DeleteFunc(list, expired), nil
}

// Delete removes a bootstrap token. Nodes that joined with it stay.
func (s Store) Delete(ctx context.Context, id string) error {
	err := s.Secrets.Delete(ctx, util.BootstrapTokenSecretName(id), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return health.Problemf("see `skerry token list`", "there is no token with the id %s", id)
	}
	return err
}

func describe(secret *corev1.Secret) token.Bootstrap {
	about := token.Bootstrap{
		ID:          strings.TrimPrefix(secret.Name, api.BootstrapTokenSecretPrefix),
		Description: string(secret.Data[api.BootstrapTokenDescriptionKey]),
		Groups:      strings.FieldsFunc(string(secret.Data[api.BootstrapTokenExtraGroupsKey]), func(r rune) bool { return r == ',' }),
		Usages:      []string{},
	}
	if text := secret.Data[api.BootstrapTokenExpirationKey]; len(text) > 0 {
		expires, _ := time.Parse(time.RFC3339, string(text)) // one that cannot be read is long past
		about.Expires = &expires
	}
	for _, usage := range api.KnownTokenUsages {
		if string(secret.Data[api.BootstrapTokenUsagePrefix+usage]) == "true" {
			about.Usages = append(about.Usages, usage)
		}
	}
	return about
}

func expired(t token.Bootstrap) bool { return t.Expires != nil && t.Expires.Before(time.Now()) }
