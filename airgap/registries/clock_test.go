package registries

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"skerry/internal/certs"
)

func TestACertificateThatHasNotBegunPointsAtTheClock(t *testing.T) {
	key, err := certs.GenerateKey()
	if err != nil {
		t.Fatal(err)
	}
	begins := time.Date(2200, time.May, 4, 0, 0, 0, 0, time.UTC)
	template := &x509.Certificate{NotBefore: begins, NotAfter: begins.AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	registry := httptest.NewUnstartedServer(http.NotFoundHandler())
	registry.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	registry.StartTLS()
	defer registry.Close()

	c := mustParse(t, fmt.Sprintf("mirrors: {a.test: {endpoint: [%q]}}", registry.URL), true)
	got := fmt.Sprint(fetch(t, c, "a.test/app", Login{}, 0))
	if !strings.Contains(got, "begins on 2200-05-04, and this machine's clock reads") || !strings.Contains(got, "Fix: set this machine's time") {
		t.Error(got)
	}
}
