package certs

import (
	"crypto/x509"
	"errors"
	"time"
)

// Issued returns what the signer of one of our leaves took the time to be.
func Issued(leaf *x509.Certificate) time.Time { return leaf.NotAfter.Add(-leafLifetime) }

// Under returns the time at which to judge a certificate under the trusted CAs.
// They exist, so a clock that reads before one's beginning is slow by at least that.
func Under(trusted []*x509.Certificate, now time.Time) time.Time {
	for _, ca := range trusted {
		if now.Before(ca.NotBefore) {
			now = ca.NotBefore
		}
	}
	return now
}

// OutOfDate returns the certificate that err refuses for its dates, if it does.
func OutOfDate(err error) *x509.Certificate {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return invalid.Cert
	}
	return nil
}

// Dates says how the clock misses a certificate's dates. The text holds for a
// whole day, so that it is logged once.
func Dates(c *x509.Certificate, now time.Time) string {
	day := func(t time.Time) string { return t.UTC().Format(time.DateOnly) }
	clock := ", and this machine's clock reads " + day(now)
	if now.Before(c.NotBefore) {
		return "begins on " + day(c.NotBefore) + clock
	}
	return "ended on " + day(c.NotAfter) + clock
}
