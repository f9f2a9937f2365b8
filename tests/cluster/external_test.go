package cluster

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/certs"
	"skerry/internal/nshost"
	"skerry/tests/harness"
)

func TestControlExternalPostgres(t *testing.T) { testExternalStore(t, newPostgres) }
func TestControlExternalMariaDB(t *testing.T)  { testExternalStore(t, newMariaDB) }
func TestControlExternalEtcd(t *testing.T)     { testExternalStore(t, newExternalEtcd) }

// externalCluster is a whole server, and a second that runs only the API.
type externalCluster struct {
	*harness.Cluster
	store        *externalStore
	second       *harness.Host
	secondServer *harness.Process
}

func testExternalStore(t *testing.T, newStore func(*testing.T) *externalStore) {
	harness.Slow(t, "control")
	t.Parallel()
	store := newStore(t)
	store.Sync(t)

	// The server comes up before its store.
	first := store.newServerHost(t, "server1")
	first.AddWorkloadImages(t)
	server := first.Start(t, "skerry", append([]string{"server"}, store.flags()...)...)
	expectStoreProblem(t, first, server, "connection refused")
	store.start(t)
	x := &externalCluster{Cluster: harness.Connect(t, first, server), store: store, second: store.newServerHost(t, "server2")}

	// The second host makes every mistake first, and none may keep it from joining.
	t.Run("bad credentials are explained", x.explainsBadCredentials)
	t.Run("a wrong token or setting is refused", x.refusesStrangers)
	x.secondServer = startAPIOnly(t, x.second, store.flags("--token", x.Token(t))...)
	x.secondServer.WaitForLog(t, harness.ReadyLine)
	if log := x.secondServer.Log(t); strings.Contains(log, "cannot use the external") {
		t.Errorf("a server complained of a store that works:\n%s", log)
	}

	t.Run("two servers share the store", x.sharesStore)
	t.Run("names that differ little stay apart", x.keepsNamesApart)
	x.outlastsStore(t)
	t.Run("a snapshot holds everything", x.takesSnapshot)
	t.Run("a stopped server is removed", x.removesServer)
	expectNoStorePassword(t, first, server)
}

// expectStoreProblem waits until the status and the log give the cause.
func expectStoreProblem(t *testing.T, h *harness.Host, server *harness.Process, cause string) {
	t.Helper()
	began := time.Now()
	server.WaitForLog(t, cause)
	harness.Eventually(t, "the status to give the cause", func() error {
		status, err := h.Status()
		if err == nil {
			err = harness.Contains(fmt.Sprint(status.Components), "cannot use the external", cause, "password and TLS files")
		}
		return err
	})
	t.Logf("%q was told after %s", cause, since(began))
	expectNoStorePassword(t, h, server)
}

func expectNoStorePassword(t *testing.T, h *harness.Host, server *harness.Process) {
	t.Helper()
	status, _ := h.Try("skerry", "status", "-o", "json") // it need not be healthy
	shown := server.Log(t) + status
	for _, p := range hostProcesses(t, h, func(nshost.Process) bool { return true }) {
		args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID)) // it may have ended
		shown += "\n" + string(args)
	}
	expectText(t, shown, "--datastore-endpoint\x00***")
	for line := range strings.Lines(shown) {
		if strings.Contains(line, storeSecret) {
			t.Errorf("the password shows in %q", line)
		}
	}
}

func (x *externalCluster) explainsBadCredentials(t *testing.T) {
	try := func(cause string, flags ...string) {
		t.Helper()
		server := startAPIOnly(t, x.second, flags...)
		expectStoreProblem(t, x.second, server, cause)
		server.Stop(t)
	}
	x.second.WriteFile(t, storeTLS+"/other.crt", string(certs.Encode(newStoreCA(t).Chain...)), 0o644)
	try("certificate signed by unknown authority", x.store.flags("--datastore-cafile="+storeTLS+"/other.crt")...)

	x.second.WriteFile(t, "/etc/hosts", "127.0.0.1 localhost\n"+x.store.IP+" alias.test\n", 0o644)
	try("wanted to match alias.test", x.store.flags("--datastore-endpoint", strings.ReplaceAll(x.store.endpoint(storePassword, "cluster"), x.store.IP, "alias.test"))...)

	noCertificate := map[string]string{"postgres": "requires a valid client certificate", "mysql": "Access denied", "etcd": "certificate required"}
	try(noCertificate[x.store.kind], x.store.flags()[:3]...)

	if cause, ok := map[string]string{"postgres": "password authentication failed", "mysql": "Access denied"}[x.store.kind]; ok {
		try(cause, x.store.flags("--datastore-endpoint", x.store.endpoint(storeSecret+"-wrong", "cluster"))...)
	}
}

func (x *externalCluster) refusesStrangers(t *testing.T) {
	with := func(flags ...string) []string { return slices.Concat(apiOnly, x.store.flags(flags...)) }
	expectRefusal(t, x.second, with(), "--token")
	expectRefusal(t, x.second, with("--token=wrong"), "--token")
	expectRefusal(t, x.second, with("--token", x.Token(t), "--cluster-domain=other.test"), "cluster-domain")
	x.expectServers(t, x.Host, "server1")
}

func (x *externalCluster) expectServers(t *testing.T, h *harness.Host, names ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(h.Name, " to list ", names), func() error {
		status, err := h.Status()
		if got := status.Datastore; err == nil && (got.Kind != x.store.kind || !slices.Equal(got.Servers, names)) {
			err = fmt.Errorf("it has %+v", got)
		}
		return err
	})
}

func (x *externalCluster) sharesStore(t *testing.T) {
	x.expectServers(t, x.Host, "server1", "server2")
	x.expectServers(t, x.second, "server1", "server2")
	x.Kubectl(t, "create", "secret", "generic", "shared", "--from-literal=word=skerry")
	expectText(t, x.second.Run(t, "skerry", "kubectl", "get", "secret", "shared", "--output=jsonpath={.data.word}"), "c2tlcnJ5")
	if x.Exists(dataDir+"/server/db/state.db") || x.Exists(dataDir+"/server/db/etcd") {
		t.Error("the server keeps a datastore of its own")
	}
}

// Only the names of RBAC's objects are this free.
func (x *externalCluster) keepsNamesApart(t *testing.T) {
	roles := x.Client.RbacV1().ClusterRoles()
	names := []string{"apart", "APART", "apart ", "apärt", "apört"}
	for _, name := range names {
		if _, err := roles.Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err != nil {
			t.Errorf("%q: %v", name, err)
		}
	}
	for _, name := range names {
		if got, err := roles.Get(t.Context(), name, metav1.GetOptions{}); err != nil || got.Name != name {
			t.Errorf("asked for %q, got %q: %v", name, got.Name, err)
		}
	}
}

// outlastsStore is no subtest, because the store that it starts is the others' too.
func (x *externalCluster) outlastsStore(t *testing.T) {
	pod := x.RunPod(t, harness.Pod("web", "serve"))
	traffic := startTraffic(t, robustnessSeed(t), x.second, []*harness.Host{x.Host, x.second})
	harness.Eventually(t, "a watch to be resumed", traffic.Resumed)
	resume := func() {
		began := time.Now()
		x.store.start(t)
		harness.Eventually(t, "writes and watches to resume", traffic.Progress())
		t.Logf("writes and watches resumed after %s", since(began))
		waitUntilHealthy(t, x.Host)
		waitUntilHealthy(t, x.second)
	}

	x.store.process.Signal(t, x.store.quit)
	x.store.process.Wait(t)
	expectStoreProblem(t, x.second, x.secondServer, "cannot use the external")
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	if _, err := createConfigMap(ctx, x.Cluster, "with no store"); err == nil {
		t.Error("a write was taken while the store was down")
	}
	_, err := x.Get(podURL(pod))
	harness.Must(t, err)
	resume()

	harness.Must(t, x.store.PowerCut())
	expectStoreProblem(t, x.second, x.secondServer, "cannot use the external")
	harness.Must(t, x.store.Boot())
	resume()
	expectSoundHistory(t, traffic)

	// The controllers and the node work again too.
	x.Apply(t, webDeployment)
	x.Kubectl(t, "rollout", "status", "deployment/web")
	expectText(t, x.Kubectl(t, "get", "pod", "web", "--output=jsonpath=restarts={.status.containerStatuses[0].restartCount}"), "restarts=0")
}

func (x *externalCluster) takesSnapshot(t *testing.T) {
	// Each name begins the next, so a page ends between two that differ by the lowest sign.
	const roles = 120
	for i := range roles {
		role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "role" + strings.Repeat("!", i)}}
		_, err := x.Client.RbacV1().Roles(x.Namespace).Create(t.Context(), role, metav1.CreateOptions{})
		harness.Must(t, err)
	}
	words := strings.Fields(x.second.Run(t, "skerry", "snapshot", "save"))
	file := words[len(words)-1]
	x.second.Run(t, "skerry", "snapshot", "verify", file)

	h := x.LAN.NewHost(t, "rebuilt")
	h.Cut(t)
	h.WriteFile(t, file, x.second.ReadFile(t, file), 0o600)
	h.Run(t, "skerry", "snapshot", "restore", file, "--token", x.Token(t))
	startAPIOnly(t, h).WaitForLog(t, harness.ReadyLine)
	expectText(t, h.Run(t, "skerry", "kubectl", "get", "secret", "shared", "--output=jsonpath={.data.word}"), "c2tlcnJ5")
	if got := len(strings.Fields(h.Run(t, "skerry", "kubectl", "get", "roles", "--output=name"))); got != roles {
		t.Errorf("%d of %d Roles were restored", got, roles)
	}
}

func (x *externalCluster) removesServer(t *testing.T) {
	expectNoStorePassword(t, x.second, x.secondServer)
	x.secondServer.Stop(t)
	if x.store.kind != "etcd" {
		expectRefusal(t, x.second, slices.Concat(apiOnly, x.store.flags("--datastore-endpoint", x.store.endpoint(storePassword, "mistyped"))), "the datastore is empty")
	}
	expectRefusal(t, x.second, apiOnly, "has belonged to a cluster")

	_, err := x.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "server2"}}, metav1.CreateOptions{})
	harness.Must(t, err)
	x.Kubectl(t, "delete", "node", "server2")
	x.expectServers(t, x.Host, "server1")
}
