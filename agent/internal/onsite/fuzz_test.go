package onsite

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func FuzzRequest(f *testing.F) {
	handler := View{
		Pods:  func() []*corev1.Pod { return []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "b"}}} },
		Table: func([]corev1.Pod) (*metav1.Table, error) { return &metav1.Table{}, nil },
	}.Handler()
	f.Add("GET", "/api/v1/pods?labelSelector=a+in+(b)&fieldSelector=metadata.name%3Db", "application/json;as=Table")
	f.Add("DELETE", "/api/v1/namespaces/a/pods/b", "")
	f.Add("GET", "/api/v1/namespaces/a/pods/b/log?tailLines=1&sinceTime=2020-01-02T03:04:05Z", "")
	f.Fuzz(func(t *testing.T, method, target, accept string) {
		parsed, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Method, r.URL, r.Header["Accept"] = method, parsed, []string{accept}
		if strings.HasSuffix(parsed.Path, "/log") { // the rest of it needs a runtime
			_ = parseOptions(r, new(corev1.PodLogOptions))
			return
		}
		if handler.ServeHTTP(w, r); w.Code == http.StatusOK && method != http.MethodGet && method != http.MethodHead {
			t.Errorf("a read-only view took %q", method)
		}
	})
}
