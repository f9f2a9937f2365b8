package controllermanager

import (
	"context"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// borrow fills a new factory with the informers that another one runs, which
// saves a watch and a copy of every object for each.
func borrow(into, from informers.SharedInformerFactory) {
	noWait := make(chan struct{})
	close(noWait)
	for kind := range from.WaitForCacheSync(noWait) {
		object := reflect.New(kind.Elem()).Interface().(runtime.Object)
		into.InformerFor(object, func(_ kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
			return &borrowed{SharedIndexInformer: from.InformerFor(object, nil), resync: resync, started: make(chan struct{})}
		})
	}
}

// borrowed is a running informer that acts as one not yet started: controllers
// add their handlers before they have set the fields that those use.
type borrowed struct {
	cache.SharedIndexInformer
	resync  time.Duration
	started chan struct{}
}

func (b *borrowed) RunWithContext(context.Context) { close(b.started) }

func (b *borrowed) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return b.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

func (b *borrowed) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, resync time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return b.AddEventHandlerWithOptions(handler, cache.HandlerOptions{ResyncPeriod: &resync})
}

func (b *borrowed) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, o cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	if o.ResyncPeriod == nil {
		o.ResyncPeriod = &b.resync
	}
	return b.SharedIndexInformer.AddEventHandlerWithOptions(held{handler, b.started}, o)
}

// held keeps events from a handler until started is closed. The informer queues them.
type held struct {
	handler cache.ResourceEventHandler
	started <-chan struct{}
}

func (h held) OnAdd(object any, initial bool) {
	<-h.started
	h.handler.OnAdd(object, initial)
}

func (h held) OnUpdate(old, object any) {
	<-h.started
	h.handler.OnUpdate(old, object)
}

func (h held) OnDelete(object any) {
	<-h.started
	h.handler.OnDelete(object)
}
