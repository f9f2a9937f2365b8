package supervise

import (
	"context"

	"k8s.io/client-go/tools/cache"
)

// Follow fires the trigger on every change in the informers, and returns a
// function that waits until they have synced, and reports whether they did.
func (t Trigger) Follow(informers ...cache.SharedInformer) (synced func(context.Context) bool) {
	for _, informer := range informers {
		// This fails only on a stopped informer.
		_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { t.Fire() }, UpdateFunc: func(any, any) { t.Fire() }, DeleteFunc: func(any) { t.Fire() },
		})
	}
	return func(ctx context.Context) bool {
		for _, informer := range informers {
			if !Until(ctx, informer.HasSynced) {
				return false
			}
		}
		return true
	}
}
