package cluster

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/paths"
	"skerry/tests/harness"
)

// checkFileAccess holds a host's files against docs/security.md, in which … is the data directory.
func checkFileAccess(t *testing.T, h *harness.Host) {
	var listed []string
	for _, span := range onSecurityPage(t, `(?:unix )?[/…]\S+?`) {
		listed = append(listed, strings.NewReplacer("unix ", "", "…", dataDir).Replace(span))
	}
	under := func(name string, patterns ...string) bool {
		for ; name != "/"; name = path.Dir(name) {
			if slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, name) }) {
				return true
			}
		}
		return false
	}
	// Pods decide the owners and modes in these, so the walk ends at the folder that shuts others out.
	ofPods := []string{dataDir + "/agent/containerd", paths.Kubelet + "/pods", paths.ContainerdState}
	public := []string{dataDir + "/format-version", dataDir + "/last-time", dataDir + "/payload"}
	tops := []string{"/etc/skerry", dataDir, paths.Run, paths.Kubelet, "/var/log/pods", "/var/lib/cni"}
	// The harness makes this folder with the usual mode, as a user might.
	harnessMade := []string{harness.ImagesDir}

	for _, top := range tops {
		if !h.Exists(top) {
			continue
		}
		inReach := map[string]bool{path.Dir(top): true}
		harness.Must(t, fs.WalkDir(os.DirFS(h.Path(top)), ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.Type() == fs.ModeSymlink {
				return err
			}
			info, err := entry.Info()
			if err != nil {
				return err
			}
			name, mode := path.Join(top, name), info.Mode()
			others := mode.Perm() & 0o007
			if !inReach[path.Dir(name)] {
				others = 0
			}
			inReach[name] = others&0o001 != 0
			switch owner := info.Sys().(*syscall.Stat_t); {
			case owner.Uid != 0 || owner.Gid != 0:
				t.Errorf("%s belongs to %d:%d", name, owner.Uid, owner.Gid)
			case !mode.IsDir() && !under(name, listed...):
				t.Errorf("docs/security.md does not list %s", name)
			case others&0o002 != 0,
				others&0o004 != 0 && mode.IsRegular() && !under(name, slices.Concat(public, harnessMade)...),
				mode.Perm() != 0o600 && regexp.MustCompile(`(\.key|kubeconfig|/token|/keys\.json|/kubelet\.yaml)$`).MatchString(name),
				mode.Perm() != 0o700 && name == dataDir+"/server/db":
				t.Errorf("%s has mode %s", name, mode)
			}
			if mode.IsDir() && !inReach[name] && under(name, ofPods...) {
				return fs.SkipDir
			}
			return nil
		}))
	}
}

// checkBenchmark asks the running components for their settings. The numbers
// are those of the CIS Kubernetes benchmark 1.12.
func checkBenchmark(t *testing.T, c *harness.Cluster, agent *harness.Host) {
	const set, unset, ciphers = `.+`, ``, `\[?(TLS_ECDHE_\w+_(GCM_SHA\d+|POLY1305)[, ]?)+\]?`
	type check struct{ id, setting, pattern string }
	expect := func(component string, settings map[string]string, checks []check) {
		for _, check := range checks {
			if got, known := settings[check.setting]; !known || !regexp.MustCompile(`^(`+check.pattern+`)$`).MatchString(got) {
				t.Errorf("%s: %s has %s=%q (known: %t), want %s", check.id, component, check.setting, got, known, check.pattern)
			}
		}
	}
	expect("the API server", flagsAt(t, c, "127.0.0.1:6443"), []check{
		{"1.2.1", "anonymous-auth", "false"},
		{"1.2.2", "token-auth-file", unset},
		{"1.2.4", "kubelet-client-certificate", set}, {"1.2.4", "kubelet-client-key", set},
		{"1.2.5", "kubelet-certificate-authority", set},
		{"1.2.6 to 1.2.8", "authorization-mode", `\[Node,RBAC\]`},
		{"1.2.9, 1.2.10, 1.2.14", "enable-admission-plugins", `\[NodeRestriction,EventRateLimit\]`},
		{"1.2.12, 1.2.13", "disable-admission-plugins", `\[\]`},
		{"1.2.15", "profiling", "false"},
		{"1.2.20", "request-timeout", "1m0s"},
		{"1.2.21", "service-account-lookup", "true"},
		{"1.2.22", "service-account-key-file", `\[.+\]`},
		{"1.2.24", "tls-cert-file", set}, {"1.2.24", "tls-private-key-file", set},
		{"1.2.25", "client-ca-file", set},
		{"1.2.29", "tls-cipher-suites", ciphers},
		{"3.1.3", "enable-bootstrap-token-auth", "false"},
	})
	expect("the controller manager", flagsAt(t, c, "127.0.0.1:10257"), []check{
		{"1.3.1", "terminated-pod-gc-threshold", "1000"},
		{"1.3.2", "profiling", "false"},
		{"1.3.3", "use-service-account-credentials", "true"},
		{"1.3.4", "service-account-private-key-file", set},
		{"1.3.5", "root-ca-file", set},
		{"1.3.7", "bind-address", `127\.0\.0\.1`},
	})
	expect("the scheduler", flagsAt(t, c, "127.0.0.1:10259"), []check{{"1.4.1", "profiling", "false"}, {"1.4.2", "bind-address", `127\.0\.0\.1`}})
	for _, node := range []*harness.Host{c.Host, agent} {
		expect("the kubelet of "+node.Name, kubeletSettings(t, c, node.Name), []check{
			{"4.2.1", "authentication.anonymous.enabled", "false"},
			{"4.2.2", "authorization.mode", "Webhook"},
			{"4.2.3", "authentication.x509.clientCAFile", set},
			{"4.2.5", "streamingConnectionIdleTimeout", "4h0m0s"},
			{"4.2.6", "makeIPTablesUtilChains", "true"},
			{"4.2.8", "eventRecordQPS", "50"},
			{"4.2.9", "tlsCertFile", set}, {"4.2.9", "tlsPrivateKeyFile", set},
			{"4.2.12", "tlsCipherSuites", ciphers},
			{"4.2.13", "podPidsLimit", "16384"},
		})
		expectInPod(t, c, node.Name, "Seccomp:\t0", "cat", "/proc/1/status") // as upstream: 4.2.14 breaks workloads
		expectText(t, node.Run(t, "sh", "-c", "find /sys/fs/cgroup -path '*kubepods*pod*' -name pids.max -exec cat {} +"), "16384")
	}

	expectText(t, c.Kubectl(t, "get", "--raw=/metrics"), `name="EventRateLimit"`)
	checkCipherSuites(t, c)
	bindings, err := c.Client.RbacV1().ClusterRoleBindings().List(t.Context(), metav1.ListOptions{})
	harness.Must(t, err)
	for _, binding := range bindings.Items {
		if binding.RoleRef.Name == "cluster-admin" && binding.Name != "cluster-admin" {
			t.Errorf("5.1.1: %s grants cluster-admin", binding.Name)
		}
	}
}

func checkCipherSuites(t *testing.T, c *harness.Cluster) {
	for _, port := range []string{"6443", "10250", "10257", "10259"} {
		for suite, want := range map[uint16]bool{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256: true, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA: false} {
			conn, err := c.DialContext(t.Context(), "tcp", "127.0.0.1:"+port)
			harness.Must(t, err)
			err = tls.Client(conn, &tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{suite}}).HandshakeContext(t.Context())
			if (err == nil) != want {
				t.Errorf("port %s with %s: %v", port, tls.CipherSuiteName(suite), err)
			}
			harness.Must(t, conn.Close())
		}
	}
}

// flagsAt returns every flag of a component on the server, defaults included.
func flagsAt(t *testing.T, c *harness.Cluster, address string) map[string]string {
	admin, err := tls.X509KeyPair(c.Config.CertData, c.Config.KeyData)
	harness.Must(t, err)
	client := http.Client{Transport: &http.Transport{
		DialContext: c.DialContext, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{admin}},
	}}
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+address+"/flagz", nil)
	harness.Must(t, err)
	req.Header.Set("Accept", "application/json;v=v1beta1;g=config.k8s.io;as=Flagz")
	resp, err := client.Do(req)
	harness.Must(t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	var page struct{ Flags map[string]string }
	if err != nil || json.Unmarshal(body, &page) != nil || len(page.Flags) == 0 {
		t.Fatalf("%s gave %s: %s (%v)", req.URL, resp.Status, body, err)
	}
	return page.Flags
}

// kubeletSettings returns a kubelet's config by dotted names.
func kubeletSettings(t *testing.T, c *harness.Cluster, node string) map[string]string {
	var page struct{ KubeletConfig map[string]any }
	harness.Must(t, json.Unmarshal([]byte(c.Kubectl(t, "get", "--raw=/api/v1/nodes/"+node+"/proxy/configz")), &page))
	settings := map[string]string{}
	var flatten func(prefix string, object map[string]any)
	flatten = func(prefix string, object map[string]any) {
		for key, value := range object {
			if inner, ok := value.(map[string]any); ok {
				flatten(prefix+key+".", inner)
			}
			settings[prefix+key] = fmt.Sprint(value)
		}
	}
	flatten("", page.KubeletConfig)
	return settings
}
