package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// runOperator keeps a ConfigMap with each Beacon's color.
func runOperator([]string) error {
	ctrl.SetLogger(klog.Background())
	addBeacons(scheme.Scheme)
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		LeaderElection:   true,
		LeaderElectionID: "operator",
		WebhookServer:    webhook.NewServer(webhook.Options{CertDir: "/tls"}),
	})
	if err != nil {
		return err
	}
	o := operator{manager.GetClient()}
	if err := errors.Join(
		ctrl.NewControllerManagedBy(manager).For(&Beacon{}).Owns(&corev1.ConfigMap{}).Complete(o),
		ctrl.NewWebhookManagedBy(manager, &Beacon{}).WithDefaulter(o).WithValidator(o).Complete(),
	); err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

type operator struct{ client.Client }

func (o operator) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	beacon := &Beacon{}
	if err := o.Get(ctx, request.NamespacedName, beacon); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	lamp := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: beacon.Namespace, Name: beacon.Name}}
	if _, err := ctrl.CreateOrUpdate(ctx, o, lamp, func() error {
		lamp.Data = map[string]string{"color": beacon.Color}
		return ctrl.SetControllerReference(beacon, lamp, o.Scheme())
	}); err != nil {
		return ctrl.Result{}, err
	}
	beacon.Status.Keeper = os.Getenv("HOSTNAME")
	return ctrl.Result{}, o.Status().Update(ctx, beacon)
}

func (operator) Default(_ context.Context, b *Beacon) error {
	b.Color = cmp.Or(b.Color, "white")
	return nil
}

func (operator) ValidateCreate(_ context.Context, b *Beacon) (admission.Warnings, error) {
	if b.Color == "black" {
		return nil, errors.New("no ship would see it")
	}
	return nil, nil
}

func (o operator) ValidateUpdate(ctx context.Context, _, b *Beacon) (admission.Warnings, error) {
	return o.ValidateCreate(ctx, b)
}

func (operator) ValidateDelete(context.Context, *Beacon) (admission.Warnings, error) { return nil, nil }
