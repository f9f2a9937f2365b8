package link

import (
	"crypto/x509"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"skerry/internal/certs"
	"skerry/internal/log"
	"skerry/internal/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAWrongClockNeitherLocksOutNorEndsTheCheck(t *testing.T) {
	year := func(y int) time.Time { return time.Date(y, time.June, 1, 0, 0, 0, 0, time.UTC) }
	newCA := func() *certs.CA {
		text, key, err := certs.NewCA("test", year(2000))
		return must(certs.ParseCA(must(text, err), key))
	}
	ca, key := newCA(), must(certs.GenerateKey())
	issue := func(ca *certs.CA, y int) []*x509.Certificate {
		return must(cert.ParseCertsPEM(must(ca.Sign(certs.Leaf{Hosts: []string{wire.ServerName}}, key.Public(), year(y)))))
	}
	server, unjoined := issue(ca, 2010), must(certs.SelfSigned(certs.Leaf{}, key)).Leaf
	var logged strings.Builder
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	warnOfDates = sync.Once{}
	for i, clock := range []int{2010, 2012, 2013} {
		if err := verifyServer(server, ca.Chain, server[0], year(clock)); err != nil || strings.Count(logged.String(), "ended on 2011-06-01") != min(i, 1) {
			t.Errorf("in %d: %v, and the log has %q", clock, err, &logged)
		}
	}
	for name, c := range map[string]struct {
		own   *x509.Certificate
		clock int
		good  bool
	}{
		"a clock in 1970":                    {issue(ca, 2010)[0], 1970, true},
		"a clock past the CA's end":          {issue(ca, 2010)[0], 2090, true},
		"ended before the node's was issued": {issue(ca, 2012)[0], 2012, false},
		"ended, and the node is new":         {unjoined, 2012, false},
	} {
		err := verifyServer(server, ca.Chain, c.own, year(c.clock))
		if (err == nil) != c.good || err != nil && !strings.Contains(explain("s", err).Error(), "ended on 2011-06-01, and this machine's clock reads") {
			t.Errorf("%s: %v", name, err)
		}
	}
	if err := verifyServer(issue(newCA(), 2010), ca.Chain, server[0], year(2012)); err == nil {
		t.Error("another CA's expired certificate passed")
	}
	if err := verifyServer(issue(newCA(), 2010), ca.Chain, server[0], year(2010)); !errors.As(err, new(x509.UnknownAuthorityError)) {
		t.Errorf("another CA's certificate: %v", err)
	}
}
