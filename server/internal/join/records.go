package join

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/keymutex"

	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/server/internal/servers"
)

// A join is recorded in a Secret in kube-system, which no node can read or
// write. The version of its format ends its type.
const (
	recordSuffix                   = servers.AgentRecordSuffix
	recordType   corev1.SecretType = "skerry.internal/join.v1"
	// keyField is the fingerprint of the node's key.
	keyField = "key"
	// uidField is the UID of the Node, once that has registered. From then on
	// the record is void without it, so deleting a Node revokes at once.
	uidField = "node-uid"
)

// reservation is how long a name is held for a node that has joined, but not
// yet connected.
const reservation = 30 * time.Second

// records knows which key may act as which node.
type records struct {
	client  kubernetes.Interface
	secrets corelisters.SecretNamespaceLister
	nodes   corelisters.NodeLister
	synced  func() bool
	changed supervise.Trigger

	// claiming is locked by name through a claim, so that others' joins need not wait for its write.
	claiming keymutex.KeyMutex
}

func newRecords(client kubernetes.Interface) *records {
	return &records{client: client, changed: supervise.NewTrigger(), claiming: keymutex.NewHashed(32)}
}

func (r *records) watch(factory informers.SharedInformerFactory) {
	secrets, nodes := factory.Core().V1().Secrets(), factory.Core().V1().Nodes()
	r.secrets, r.nodes = secrets.Lister().Secrets(metav1.NamespaceSystem), nodes.Lister()
	r.synced = func() bool { return secrets.Informer().HasSynced() && nodes.Informer().HasSynced() }
	fire := func(any) { r.changed.Fire() }
	// These fail only on a stopped informer.
	_, _ = nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: fire, DeleteFunc: fire})
	_, _ = secrets.Informer().AddEventHandler(cache.FilteringResourceEventHandler{
		FilterFunc: func(object any) bool {
			secret, ok := object.(*corev1.Secret)
			return !ok || secret.Type == recordType
		},
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: fire, DeleteFunc: fire, UpdateFunc: func(any, any) { r.changed.Fire() }},
	})
}

// allows reports whether the key may act as the node.
func (r *records) allows(id identity) bool {
	record, err := r.secrets.Get(id.node + recordSuffix)
	if err != nil || record.Type != recordType || string(record.Data[keyField]) != id.key {
		return false
	}
	node, _ := r.nodes.Get(id.node)
	return !void(record, node)
}

// surelyRevoked asks the datastore: the node may just have joined through another server.
func (r *records) surelyRevoked(ctx context.Context, id identity) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if len(validation.IsDNS1123Subdomain(id.node)) > 0 {
		return true
	}
	record, err := r.client.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, id.node+recordSuffix, metav1.GetOptions{})
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	node, err := r.liveNode(ctx, id.node)
	return record.Type != recordType || string(record.Data[keyField]) != id.key || err == nil && void(record, node)
}

func void(record *corev1.Secret, node *corev1.Node) bool {
	uid := string(record.Data[uidField])
	return uid != "" && (node == nil || string(node.UID) != uid)
}

// claim records a join, unless another key holds the name.
func (r *records) claim(ctx context.Context, id identity, connected bool) error {
	r.claiming.LockKey(id.node)
	defer func() { _ = r.claiming.UnlockKey(id.node) }() // it never fails
	secrets := r.client.CoreV1().Secrets(metav1.NamespaceSystem)
	node, err := r.liveNode(ctx, id.node)
	if err != nil {
		return err
	}
	switch old, err := secrets.Get(ctx, id.node+recordSuffix, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return err
	case !void(old, node) && string(old.Data[keyField]) == id.key:
		return nil
	case !void(old, node) && (node != nil || connected || time.Since(old.CreationTimestamp.Time).Abs() < reservation):
		return nameTaken(id.node)
	default:
		if err := r.delete(ctx, old); err != nil {
			return err
		}
	}
	_, err = secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: id.node + recordSuffix},
		Type:       recordType, StringData: map[string]string{keyField: id.key},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) { // through another server
		return nameTaken(id.node)
	}
	return err
}

func nameTaken(name string) error {
	return wire.Refusef(wire.NameTaken, "choose another --node-name; or, if this machine replaces that one, run `kubectl delete node "+name+"` first",
		"the node name %q is taken by another machine", name)
}

// tidy ties records to their Nodes, and removes those of deleted Nodes.
func (r *records) tidy(ctx context.Context) error {
	all, err := r.secrets.List(labels.Everything())
	errs := []error{err}
	for _, record := range all {
		name, ok := strings.CutSuffix(record.Name, recordSuffix)
		if !ok || record.Type != recordType {
			continue
		}
		if node, _ := r.nodes.Get(name); void(record, node) || node != nil && len(record.Data[uidField]) == 0 {
			errs = append(errs, r.settle(ctx, name, record))
		}
	}
	return errors.Join(errs...)
}

// settle asks for the Node afresh, because the cache may still hold a deleted one.
func (r *records) settle(ctx context.Context, name string, record *corev1.Secret) error {
	node, err := r.liveNode(ctx, name)
	switch {
	case err != nil:
	case void(record, node):
		if err = r.delete(ctx, record); err == nil {
			log.Infof("Node %s was deleted, so its credentials are revoked", name)
		}
	case node != nil:
		record = record.DeepCopy()
		record.StringData = map[string]string{uidField: string(node.UID)}
		_, err = r.client.CoreV1().Secrets(record.Namespace).Update(ctx, record, metav1.UpdateOptions{})
	}
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil // the change that got in first wakes us again
	}
	return err
}

func (r *records) delete(ctx context.Context, record *corev1.Secret) error {
	return r.client.CoreV1().Secrets(record.Namespace).Delete(ctx, record.Name, *metav1.NewPreconditionDeleteOptions(string(record.UID)))
}

func (r *records) liveNode(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := r.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return node, err
}
