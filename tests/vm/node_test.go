package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"skerry/internal/release"
	"skerry/tests/harness"
	"skerry/tests/vm/guest"
)

const (
	awkwardToken = `two  "words" it's $HOME \n %i`
	webAddress   = "10.43.0.80"
)

func requireSuite(t *testing.T, architectures ...string) {
	t.Helper()
	harness.Slow(t, "vm")
	for _, arch := range architectures {
		if chosen := os.Getenv("SKERRY_ARCH"); chosen != "" && !strings.Contains(chosen, arch) {
			t.Skipf("SKERRY_ARCH leaves out %s", arch)
		}
	}
}

// built is the path of something that scripts/vm.sh has built.
func built(path ...string) string {
	return harness.InRepository(filepath.Join(".cache/vm", filepath.Join(path...)))
}

// node is a guest that has the workload's image where Skerry looks for it.
type node struct{ *guest.Guest }

func bootNode(t *testing.T, options guest.Options) node {
	t.Helper()
	options.Media = append(options.Media, workloadArchive(t, options.Arch))
	n := node{guest.Boot(t, options)}
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := n.Try("set +e; exec 2>&1; journalctl -u 'skerry*' -n 80 -o cat; tail -n 80 /var/log/skerry.log; skerry status; skerry kubectl get nodes,pods,events")
			t.Logf("the state of %s:\n%s", n.Name, out)
		}
	})
	n.Run(t, fmt.Sprintf("mkdir -p %s; cp /media/workload.tar %[1]s", harness.ImagesDir))
	return n
}

// releaseFiles are the installer, what it verifies with, and the named binaries.
func releaseFiles(binaries ...string) (paths []string) {
	for _, file := range append(binaries, "install.sh", release.SumsFile, release.SignatureFile) {
		paths = append(paths, built("release", file))
	}
	return paths
}

func workloadArchive(t *testing.T, arch string) string {
	t.Helper()
	spec, err := harness.WorkloadSpecOf(built(arch, "workload"), "v1")
	harness.Must(t, err)
	image, err := spec.Image()
	harness.Must(t, err)
	config, err := image.ConfigFile()
	harness.Must(t, err)
	if config.Architecture = arch; arch == "armv7" {
		config.Architecture, config.Variant = "arm", "v7"
	}
	image, err = mutate.ConfigFile(image, config)
	harness.Must(t, err)
	tag, err := name.NewTag(harness.Image)
	harness.Must(t, err)
	file := filepath.Join(t.TempDir(), "workload.tar")
	harness.Must(t, tarball.WriteToFile(file, tag, image))
	return file
}

// webPod is a pod with a memory limit, a slow graceful stop that leaves
// /var/lib/NAME/stopped on its node, and a Service of the same name.
const webPod = `
apiVersion: v1
kind: Pod
metadata: {name: NAME, labels: {app: NAME}}
spec:
  nodeName: NODE
  securityContext: {seccompProfile: {type: RuntimeDefault}}
  containers:
  - name: main
    image: ` + harness.Image + `
    args: [serve, -term-delay=5s, -term-file=/host/stopped]
    resources: {limits: {memory: 64Mi}}
    volumeMounts: [{name: host, mountPath: /host}]
  volumes: [{name: host, hostPath: {path: /var/lib/NAME, type: DirectoryOrCreate}}]
---
apiVersion: v1
kind: Service
metadata: {name: NAME}
spec:
  clusterIP: ADDRESS
  selector: {app: NAME}
  ports: [{port: 80, targetPort: 8080}]
`

// serve runs webPod on a node, and returns its first answer through the Service.
// The address is chosen here because each kubectl takes many seconds to start.
func (n node) serve(t *testing.T, pod string, on node, address string) harness.Reply {
	t.Helper()
	manifest := strings.NewReplacer("NAME", pod, "NODE", on.Name, "ADDRESS", address).Replace(webPod)
	n.Await(t, "the API to take pod "+pod, "echo "+guest.Quote(manifest)+" | skerry kubectl apply --validate=false -f -")
	reply := on.call(t, address)
	if reply.Hostname != pod {
		t.Fatalf("%s answered for the Service of %s", reply.Hostname, pod)
	}
	return reply
}

// call waits for the workload to answer the node.
func (n node) call(t *testing.T, address string) harness.Reply {
	t.Helper()
	reply, err := harness.ParseReply(n.Await(t, address+" to answer "+n.Name, "curl -fsS -m 20 http://"+address), nil)
	harness.Must(t, err)
	return reply
}

// exec runs the workload in a pod until it succeeds.
func (n node) exec(t *testing.T, pod, args string) string {
	t.Helper()
	return n.Await(t, args+" in pod "+pod, "skerry kubectl exec "+pod+" -- /workload "+args)
}

func (n node) checkToken(t *testing.T) {
	t.Helper()
	if token := n.Run(t, "cat /var/lib/skerry/server/token"); !strings.HasSuffix(token, ":"+awkwardToken) {
		t.Errorf("the token became %s", token)
	}
}

func (n node) awaitHealth(t *testing.T) {
	t.Helper()
	n.Await(t, "Skerry on "+n.Name+" to be healthy", "skerry status")
}

// expect runs a script, whose output must be the wanted text.
func (n node) expect(t *testing.T, script, want string) {
	t.Helper()
	if got := n.Run(t, script); got != want {
		t.Errorf("%s printed %q, not %q", script, got, want)
	}
}

// step runs a subtest on which the later ones build.
func step(t *testing.T, name string, run func(t *testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}
