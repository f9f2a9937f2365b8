package dev

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const usersKubeconfig = `apiVersion: v1
kind: Config
current-context: work
clusters: [{name: work, cluster: {server: "https://work.test", certificate-authority: ca.crt}}]
users: [{name: work, user: {token: hunter2}}]
contexts: [{name: work, context: {cluster: work, user: work}}]
`

func testMerge(t *testing.T, text string) (*merge, access) {
	t.Helper()
	m := &merge{Path: filepath.Join(t.TempDir(), "config"), CA: []byte("ca")}
	must(t, os.WriteFile(m.Path+".real", []byte(text), 0o600))
	must(t, os.Symlink("config.real", m.Path))
	return m, access{&clientcmdapi.Cluster{Server: "https://127.0.0.1:1", CertificateAuthorityData: m.CA}, &clientcmdapi.AuthInfo{}}
}

func TestMergeIsRenewedAndUndone(t *testing.T) {
	m, admin := testMerge(t, "\ufeff"+strings.ReplaceAll(usersKubeconfig, "\n", "\r\n"))
	load := func() *clientcmdapi.Config {
		text, err := os.ReadFile(m.Path + ".real")
		must(t, err)
		config, err := clientcmd.Load(text)
		must(t, err)
		return config
	}
	must(t, m.apply("skerry-a", admin))
	must(t, m.apply("skerry-a", admin))
	admin.cluster.Server = "https://127.0.0.1:2"
	m.renew("skerry-a", admin)
	if got := load(); got.CurrentContext != "skerry-a" || got.Clusters["skerry-a"].Server != admin.cluster.Server {
		t.Errorf("after the merge: %+v", got)
	}
	must(t, m.undo("skerry-a"))
	m.renew("skerry-a", admin)
	want, err := clientcmd.Load([]byte(usersKubeconfig))
	must(t, err)
	if got := load(); !reflect.DeepEqual(got, want) {
		t.Errorf("after the undo: %+v", got)
	}
}

func TestMergeLeavesWhatIsNotOurs(t *testing.T) {
	for complaint, text := range map[string]string{
		"not this cluster":       strings.ReplaceAll(usersKubeconfig, "work", "skerry-a"),
		"not a valid kubeconfig": usersKubeconfig + "[",
	} {
		m, admin := testMerge(t, text)
		if err := m.apply("skerry-a", admin); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v, want %q", err, complaint)
		}
		_ = m.undo("skerry-a") // only the file matters
		if got, _ := os.ReadFile(m.Path); string(got) != text {
			t.Errorf("the file became %s", got)
		}
	}
}
