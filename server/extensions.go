package server

import (
	"context"
	"crypto/x509"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/server/internal/pki"
)

// extensionTrust takes retired CAs off the list by which aggregated APIs judge
// their callers. The API server only adds to it.
func (c *control) extensionTrust() supervise.Component {
	return supervise.Component{Name: "extension trust", Quiet: true, After: []string{"apiserver"}, Run: func(ctx context.Context, report func(error)) error {
		report(nil)
		return supervise.Reconcile(ctx, nil, time.Hour, health.WarnIfLasting(report), c.dropRetiredCAs)
	}}
}

func (c *control) dropRetiredCAs(ctx context.Context) error {
	lists := c.api.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	list, err := lists.Get(ctx, "extension-apiserver-authentication", metav1.GetOptions{})
	if err != nil {
		return err
	}
	changed := false
	for key, ca := range map[string]string{"client-ca-file": pki.ClientCA, "requestheader-client-ca-file": pki.RequestHeaderCA} {
		listed, _ := cert.ParseCertsPEM([]byte(list.Data[key])) // with none, there is none to drop
		retired := func(listed *x509.Certificate) bool { return c.authority.Retired(ca, listed) }
		if slices.ContainsFunc(listed, retired) {
			list.Data[key], changed = string(certs.Encode(slices.DeleteFunc(listed, retired)...)), true
		}
	}
	if changed {
		_, err = lists.Update(ctx, list, metav1.UpdateOptions{})
	}
	return err
}
