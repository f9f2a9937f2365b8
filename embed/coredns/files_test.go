package coredns

import (
	"os"
	"strings"
	"testing"
)

func TestCheckFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("nearby", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for text, refused := range map[string]string{
		"hosts /etc/coredns/NodeHosts {\n 192.0.2.1 a.test\n}":    "",
		"hosts missing.hosts a.test 10.0.0.0/8":                   "",
		"hosts /etc/hosts":                                        "",
		"file /etc/coredns/custom/a.db":                           "",
		"forward . /etc/resolv.conf tls://192.0.2.1 [fd00::1]:53": "",
		`template IN TXT { answer "a 60 IN TXT /some/text" }`:     "",

		"hosts /var/private":                               "/var/private",
		"hosts nearby":                                     "nearby",
		"file var/private":                                 "var/private",
		"file /etc/hosts":                                  "/etc/hosts",
		"file /etc/coredns/../private":                     "../private",
		"file /etc/coredns-not/a.db":                       "coredns-not",
		"file /etc/coredns/a.db {\n} again /var/private":   "/var/private",
		"forward . dns:///var/private":                     "/var/private",
		"forward . dns://nearby":                           "nearby",
		"forward . 192.0.2.1 {\n tls /var/private\n}":      "/var/private",
		"kubernetes a.test {\n kubeconfig /var/private\n}": "/var/private",
		"loadbalance weighted /var/private":                "/var/private",
	} {
		err := checkFiles(".:53 {\n log\n}\na.test:53 {\n" + text + "\n}\n")
		if (err != nil) != (refused != "") || err != nil && !strings.Contains(err.Error(), refused) {
			t.Errorf("%q gave %v, want a refusal of %q", text, err, refused)
		}
	}
}
