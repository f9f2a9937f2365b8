package hub

import (
	"fmt"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/utils/ptr"

	"skerry/internal/clock"
)

// tokenExchange decides in the kubelet's place when a pod needs a new token.
// The kubelet would go by the node's clock, and the server goes by its own.
func (h *Hub) tokenExchange(account Ref, body []byte) exchange {
	decoded, _ := decode(body)
	asked, ok := decoded.(*authenticationv1.TokenRequest)
	if !ok || asked.Spec.BoundObjectRef == nil {
		return exchange{}
	}
	pod := asked.Spec.BoundObjectRef.UID
	key := fmt.Sprintf("%s %q %d", account.Name, asked.Spec.Audiences, ptr.Deref(asked.Spec.ExpirationSeconds, 0))
	remembered := func() *reply {
		token, ok := h.memoryOf(pod).tokens[key].(*authenticationv1.TokenRequest)
		if !ok {
			return nil
		}
		// The kubelet counts back from a token's end to learn its age. So it asks again at each sync.
		token = token.DeepCopy()
		token.Spec.ExpirationSeconds = new(int64(200 * 365 * 24 * 60 * 60))
		return replyWith(http.StatusCreated, token)
	}
	return exchange{
		first: func() *reply {
			memory := h.memoryOf(pod)
			if uid, fetched := memory.fetchedFor[key]; h.session == nil || !fetched || uid != asked.UID || h.due(memory.tokens[key]) {
				return nil
			}
			return remembered()
		},
		instead: remembered,
		keep: func(token object) {
			if memory := h.memoryOf(pod); token != nil {
				memory.tokens[key], memory.fetchedFor[key] = token, asked.UID
				h.changed()
			}
		},
		kept: remembered,
	}
}

// due is the kubelet's own rule, by the server's clock, and for a token of the future too.
func (h *Hub) due(o object) bool {
	token, ok := o.(*authenticationv1.TokenRequest)
	if !ok {
		return true
	}
	life := time.Duration(ptr.Deref(token.Spec.ExpirationSeconds, 0)) * time.Second
	age := h.session.ServerTime().Sub(token.Status.ExpirationTimestamp.Add(-life))
	return age < -clock.Tolerated || age >= min(life/5*4, 24*time.Hour)
}

// renewTokens has the kubelet ask at once for the tokens that fell due while
// the server was away, as all do if its clock was set.
func (h *Hub) renewTokens() {
	for _, pod := range h.pods.shown {
		for _, token := range h.memoryOf(pod.GetUID()).tokens {
			if h.due(token) {
				h.touch(pod)
				break
			}
		}
	}
}
