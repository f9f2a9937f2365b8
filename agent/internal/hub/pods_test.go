package hub

import (
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
)

func TestAnExpiredTokenServesOfflineAndIsRenewedOnReconnect(t *testing.T) {
	token := func(client kubernetes.Interface) string {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{UID: "1"}}}
		issued, err := client.CoreV1().ServiceAccounts("default").CreateToken(t.Context(), "default", request, metav1.CreateOptions{})
		must(t, err)
		return issued.Status.Token
	}
	server, dir := newFakeServer(t), t.TempDir()
	server.record("pods", watch.Added, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "1"}})
	server.setLink(true)
	h, client, stop := boot(t, server, dir)
	eventually(t, "the pod", func() bool { return len(h.Pods()) == 1 })
	expired := token(client)
	server.setLink(false)
	stop()

	_, client, _ = boot(t, server, dir)
	if got := token(client); got != expired {
		t.Fatalf("after a reboot the token is %q, want %q", got, expired)
	}
	pods, err := client.CoreV1().Pods("").Watch(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=edge"})
	must(t, err)
	defer pods.Stop()
	server.setLink(true)
	eventually(t, "the change that makes a kubelet ask again", func() bool {
		select {
		case event := <-pods.ResultChan():
			return event.Type == watch.Modified
		default:
			return false
		}
	})
	if token(client) == expired {
		t.Error("the token was not renewed")
	}
}
