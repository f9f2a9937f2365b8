package controllermanager

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app"

	"skerry/internal/log"
	"skerry/internal/supervise"
)

// dormitory holds controllers back until a sign of work appears. An idle one
// would keep queues, workers, timers and a client; one keeps 8 MiB of schemas.
type dormitory struct {
	shared app.ControllerContext
	client kubernetes.Interface
	alarms map[string]supervise.Trigger
	mu     sync.Mutex // held while one is made: controllers look for an index, then add it
}

func newDormitory(shared app.ControllerContext, client kubernetes.Interface) (*dormitory, error) {
	d := &dormitory{shared: shared, client: client, alarms: map[string]supervise.Trigger{}}
	for _, s := range signs {
		var alarms []supervise.Trigger
		for _, name := range s.controllers {
			if d.alarms[name] == nil {
				d.alarms[name] = supervise.NewTrigger()
			}
			alarms = append(alarms, d.alarms[name])
		}
		if err := d.watch(s, sync.OnceFunc(func() {
			for _, alarm := range alarms {
				alarm.Fire()
			}
		})); err != nil {
			return nil, err
		}
	}
	return d, nil
}

func (d *dormitory) watch(s sign, wake func()) error {
	resource := schema.GroupVersionResource{Group: s.group, Resource: s.resource}
	if s.group == "" { // alone, that would mean any group
		resource.Version = "v1"
	}
	resource, err := d.shared.RESTMapper.ResourceFor(resource)
	if err != nil {
		wake() // its API is off or in doubt, so do as upstream does
		return nil
	}
	informer, err := d.shared.ObjectOrMetadataInformerFactory.ForResource(resource)
	if err != nil {
		return err
	}
	see := func(object any) {
		if s.holds == nil || s.holds(object) {
			wake()
		}
	}
	_, err = informer.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: see, UpdateFunc: func(_, object any) { see(object) }})
	return err
}

// build returns the controller, or a stand-in that makes it when it is needed.
func (d *dormitory) build(ctx context.Context, descriptor *app.ControllerDescriptor) (app.Controller, error) {
	if d.alarms[descriptor.Name()] == nil {
		return descriptor.BuildController(ctx, d.shared)
	}
	return sleeper{descriptor, d}, nil
}

// wake makes a controller while the informers already run.
func (d *dormitory) wake(ctx context.Context, descriptor *app.ControllerDescriptor) (app.Controller, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	own := d.shared
	own.InformerFactory = informers.NewSharedInformerFactoryWithOptions(d.client, own.ResyncPeriod(), informers.WithTransform(dropManagedFields))
	borrow(own.InformerFactory, d.shared.InformerFactory)
	controller, err := descriptor.BuildController(ctx, own)
	if err == nil {
		own.InformerFactory.StartWithContext(ctx)
		own.ObjectOrMetadataInformerFactory.Start(ctx.Done())
	}
	return controller, err
}

func dropManagedFields(object any) (any, error) {
	if o, ok := object.(metav1.Object); ok {
		o.SetManagedFields(nil)
	}
	return object, nil
}

type sleeper struct {
	*app.ControllerDescriptor
	dormitory *dormitory
}

func (s sleeper) Run(ctx context.Context) {
	// This stores its account as early as upstream would: later, a user's policy may refuse that.
	_, _ = s.dormitory.shared.ClientBuilder.Config(accounts[s.Name()]) // waking tries again
	select {
	case <-s.dormitory.alarms[s.Name()]:
	case <-ctx.Done():
		return
	}
	// Making one can fail for a while, as when its account is missing and the disk is full.
	for backoff := (supervise.Backoff{Min: time.Second, Max: time.Minute}); ; {
		controller, err := s.dormitory.wake(ctx, s.ControllerDescriptor)
		if err == nil {
			if controller != nil {
				controller.Run(ctx)
			}
			return
		}
		log.Warnf("The %s cannot start, and will be tried again: %v", s.Name(), err)
		if !supervise.Sleep(ctx, backoff.Next()) {
			return
		}
	}
}
