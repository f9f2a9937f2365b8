package certs

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"

	"skerry/internal/atomicfile"
	"skerry/internal/metrics"
)

// RenewRoute has a running process look at its certificates now.
const RenewRoute = "/v1/certificates/renew"

// The states of a stored certificate.
const (
	Good     = "ok"
	Expiring = "expiring"
	Expired  = "expired"
	Damaged  = "damaged"
)

// Stored describes a certificate's file.
type Stored struct {
	File    string    `json:"file"`
	Subject string    `json:"subject"`
	CA      bool      `json:"ca"`
	Expires time.Time `json:"expires,omitzero"`
	State   string    `json:"state"`
}

// Survey describes the certificates in a folder.
func Survey(dir string, now time.Time) (all []Stored) {
	entries, _ := os.ReadDir(dir) // a machine need not have both roles
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".crt" {
			continue
		}
		s := Stored{File: filepath.Join(dir, entry.Name()), State: Damaged}
		if chain, err := cert.CertsFromFile(s.File); err == nil {
			s.Subject, s.CA, s.Expires, s.State = chain[0].Subject.CommonName, chain[0].IsCA, chain[0].NotAfter, Good
			if now.After(s.Expires) {
				s.State = Expired
			} else if now.Add(renewWithin).After(s.Expires) {
				s.State = Expiring
			}
		}
		all = append(all, s)
	}
	return all
}

// PublishExpiry adds a folder's certificates to the process's metrics.
func PublishExpiry(dir string) {
	metrics.Gauges("certificate_expiry_timestamp_seconds", "When each certificate expires.", "name", func() map[string]float64 {
		times := map[string]float64{}
		for _, s := range Survey(dir, time.Now()) {
			times[strings.TrimSuffix(filepath.Base(s.File), ".crt")] = metrics.Time(s.Expires)
		}
		return times
	})
}

// A request to replace a certificate is a file beside it, so that it waits for
// a Skerry that is stopped or offline, which keeps the old one until then.
func (p Pair) request() string { return string(p) + ".rotate" }

// RequestRotation asks for a new certificate.
func (p Pair) RequestRotation() error { return atomicfile.Write(p.request(), nil, 0o600) }

// RotationRequested reports whether one has been asked for, and not yet made.
func (p Pair) RotationRequested() bool {
	_, err := os.Stat(p.request())
	return err == nil
}

// Rotated notes that it has been made.
func (p Pair) Rotated() error { return os.RemoveAll(p.request()) }
