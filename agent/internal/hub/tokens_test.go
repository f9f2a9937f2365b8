package hub

import (
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

func TestTokensFollowTheServersClock(t *testing.T) {
	const year = 365 * 24 * time.Hour
	server := newFakeServer(t)
	server.tokenLife.Store(3600)
	server.ahead.Store(int64(-year))
	server.record("pods", watch.Added, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "1"}})
	server.setLink(true)
	h, client, _ := boot(t, server, t.TempDir())
	eventually(t, "the pod", func() bool { return len(h.Pods()) == 1 })
	token := func(account types.UID) string {
		issued, err := client.CoreV1().ServiceAccounts("default").CreateToken(t.Context(), "default", &authenticationv1.TokenRequest{
			ObjectMeta: metav1.ObjectMeta{UID: account},
			Spec:       authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{UID: "1"}},
		}, metav1.CreateOptions{})
		must(t, err)
		if made := issued.Status.ExpirationTimestamp.Unix() - *issued.Spec.ExpirationSeconds; made > 0 {
			t.Errorf("a kubelet whose clock reads %s would not ask again", time.Unix(made, 0))
		}
		return issued.Status.Token
	}

	last := token("a")
	for _, step := range []struct {
		by      time.Duration
		renewed bool
	}{{0, false}, {40 * time.Minute, false}, {10 * time.Minute, true}, {2 * year, true}, {-10 * time.Second, false}, {-year, true}} {
		server.ahead.Add(int64(step.by))
		now := token("a")
		if renewed := now != last; renewed != step.renewed {
			t.Errorf("after a step of %s, that the token was renewed is %t", step.by, renewed)
		}
		last = now
	}
	if token("b") == last {
		t.Error("a new service account got the token of the deleted one")
	}
}
