package addon

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"skerry/internal/log"
)

// repeatAfter is within an Event's life of an hour, so a lasting problem always has one.
const repeatAfter = 45 * time.Minute

// Events tells users what is wrong with their objects. A controller may say the
// same on each pass.
type Events struct {
	Client coreclient.EventsGetter

	mu   sync.Mutex // guards said
	said map[string]time.Time
}

// Warn records a warning about an object.
func (e *Events) Warn(ctx context.Context, kind schema.GroupVersionKind, about metav1.Object, reason, message string) {
	key := fmt.Sprint(about.GetUID(), reason, message)
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.said, func(_ string, at time.Time) bool { return time.Since(at) > repeatAfter })
	if _, said := e.said[key]; said {
		return
	}
	now := metav1.Now()
	_, err := e.Client.Events(cmp.Or(about.GetNamespace(), metav1.NamespaceDefault)).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: about.GetName() + "-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: about.GetNamespace(), Name: about.GetName(), UID: about.GetUID(),
		},
		Type: corev1.EventTypeWarning, Reason: reason, Message: message,
		Source: corev1.EventSource{Component: Manager}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	if err != nil {
		log.Debugf("Recording an Event: %v", err) // the next pass tries again
		return
	}
	if e.said == nil {
		e.said = map[string]time.Time{}
	}
	e.said[key] = time.Now()
}
