package support

import (
	"crypto/rand"
	"strings"
	"testing"
)

func FuzzRedaction(f *testing.F) {
	secret := rand.Text() // so that no input holds a part of it
	r := newRedactor([]string{secret})
	f.Add(`password="a`, "\" https://a:b@c -----BEGIN PRIVATE KEY-----")
	f.Fuzz(func(t *testing.T, before, after string) {
		if clean := r.clean(before + " " + secret + after); strings.Contains(clean, secret) {
			t.Errorf("got %q", clean)
		}
	})
}
