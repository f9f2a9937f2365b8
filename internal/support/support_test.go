package support

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"strings"
	"testing"

	"skerry/internal/config"
	"skerry/internal/paths"
)

func TestShapesAreRemoved(t *testing.T) {
	r := newRedactor(nil)
	for _, text := range []string{
		"-----BEGIN EC PRIVATE KEY-----\nhidden\n-----END EC PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----\nhidden",
		"K10" + strings.Repeat("a", 64) + "::server:hidden", "abc123.hidden0123456789", "eyJhbGciOi.hidden.x",
		"postgres://me:p@hidden/x@db:5432/k", "Authorization: Bearer hidden-value", "rw,password=hidden,vers=3",
		`{"token": "a \" hidden"}`, "GET /x?X-Amz-Signature=hidden&a=b", "AWS_SECRET_ACCESS_KEY=hidden",
		"password: hidden", "{User:a Password:hidden}", "password: 'a hidden'", "  token: hidden\nnext", "password='hidden'",
		"app --password hidden -v", `app --db-password "a hidden"`, "app --token hidden-value -v",
		`err="bad {\"password\":\"hidden\"}"`, `err="{\"token\": \"a \\\" hidden\"}"`, `err="password=\"a hidden\""`,
		"https://hidden@example.com/x", "https://hidden:x-oauth-basic@example.com",
		`"ExecSync failed" cmd=["sh","-c","[ -f x ] && app hidden"]`, `Exec lifecycle hook ([app hidden]) for Container "a" failed`,
		`execCommand=["app","hidden"]`, `command "app hidden" timed out after 1s`,
	} {
		if got := r.clean(text); strings.Contains(got, "hidden") || !strings.Contains(got, removed) {
			t.Errorf("%q became %q", text, got)
		}
	}
	const ordinary = "--token is wrong; link: the server does not accept the token: it is wrong. Fix: see https://192.0.2.2:6443/x for app@sha256:12"
	if got := r.clean(ordinary); got != ordinary {
		t.Errorf("an ordinary line became %q", got)
	}
}

func TestKnownSecretsAreRemovedInAnyForm(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		secret := "Z"
		for range 3 + random.IntN(12) {
			secret += string([]rune(`ab "'$\&é`)[random.IntN(9)])
		}
		longer := secret + "Z"
		text := fmt.Sprintf("1 %s 2 %q 3 %s 4 %s", secret, secret, url.QueryEscape(secret), longer)
		if got := newRedactor([]string{"", secret, longer}).clean(text); strings.Contains(got, "Z") {
			t.Fatalf("%q became %q", text, got)
		}
	}
}

func TestLoginsAreKnown(t *testing.T) {
	s := &config.Settings{DataDir: paths.Data(t.TempDir())}
	s.Datastore.Endpoint, s.Node.Registries = "mysql://me:fir@st/%@tcp(db:3306)/k", s.DataDir.Join("registries.yaml")
	const logins = `configs:
  a.test: {auth: {username: me, password: second}}
  b.test: {auth: {auth: bWU6dGhpcmQ=}}
  c.test: {auth: {identity_token: fourth}}
`
	if err := os.WriteFile(s.Node.Registries, []byte(logins), 0o600); err != nil {
		t.Fatal(err)
	}
	r := newRedactor(Secrets(s))
	for _, secret := range []string{"fir@st/%", "second", "third", "bWU6dGhpcmQ=", "fourth"} {
		if got := r.clean(secret); got != removed {
			t.Errorf("%q became %q", secret, got)
		}
	}
}

func TestTailKeepsWholeLastLines(t *testing.T) {
	var out tail
	for i := range maxItem / 32 {
		fmt.Fprintf(&out, "%099d\n", i)
	}
	lines := strings.Split(out.String(), "\n")
	if len(out.String()) > maxItem+100 || len(lines[1]) != 99 || lines[len(lines)-2] != fmt.Sprintf("%099d", maxItem/32-1) {
		t.Fatalf("%d lines, from %q to %q", len(lines), lines[1], lines[len(lines)-2])
	}
}
