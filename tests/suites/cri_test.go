package suites

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-client/pkg/fake"

	"skerry/internal/ociimage"
	"skerry/internal/paths"
	"skerry/tests/harness"
	"skerry/tests/standin"
)

var criFailures = map[string]string{
	"Image Manager public image with digest should be pulled and removed [Conformance]": "no stand-in can have the official image's digest",
}

func TestCRI(t *testing.T) {
	harness.RequireTarget(t, "conformance-cri")
	lan := harness.NewNetwork(t)
	registry, h := standin.NewRegistry(t, lan.NewHost(t, "registry")), lan.NewHost(t, "server")
	addCRIImages(t, registry)
	registry.Serve(t, h)
	harness.StartCluster(t, h, "--disable-default-registry-endpoint", "--kubelet-arg", "container-runtime-endpoint="+idleRuntime(t, h))
	harness.Eventually(t, "the pod network", func() error {
		info, _ := h.Try("skerry", "crictl", "info", "--output=go-template", "--template={{range .status.conditions}}{{.type}}={{.status}} {{end}}")
		return harness.Contains(info, "NetworkReady=true")
	})

	const reportFile = "/run/critest.json"
	run(t, h, "cri", "critest", "-runtime-endpoint=unix://"+paths.ContainerdSocket, "-nri-socket=/run/nri/nri.sock",
		"-ginkgo.focus="+os.Getenv("SKERRY_FOCUS"), "-ginkgo.v", "-ginkgo.no-color", "-ginkgo.json-report="+reportFile)
	var reports []struct {
		SpecReports []struct {
			ContainerHierarchyTexts           []string
			LeafNodeType, LeafNodeText, State string
			Failure                           struct{ Message string }
		}
	}
	harness.Must(t, json.Unmarshal([]byte(h.ReadFile(t, reportFile)), &reports))
	passed, skips := map[string]bool{}, map[string]int{}
	for _, spec := range reports[0].SpecReports {
		name := strings.TrimPrefix(strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " "), "[k8s.io] ")
		switch {
		case spec.State == "skipped" && spec.Failure.Message == "": // a benchmark, or out of focus
		case spec.State == "skipped":
			skips[spec.Failure.Message]++
		case spec.LeafNodeType == "It" || spec.State != "passed":
			passed[name] = spec.State == "passed"
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(skips)) {
		t.Logf("%d skipped: %s", skips[reason], reason)
	}
	judge(t, passed, criFailures)

	shims := h.Run(t, "sh", "-c", "cat /proc/[0-9]*/comm 2>/dev/null | grep -c containerd-shim || true")
	if strings.TrimSpace(shims) != "0" {
		t.Errorf("shims outlive the last pod: %s", shims)
	}
}

// idleRuntime is an empty runtime for the kubelet, which would remove critest's
// pods as strangers if it saw them.
func idleRuntime(t *testing.T, h *harness.Host) (endpoint string) {
	const socket = "/run/idle.sock"
	idle := fake.NewFakeRemoteRuntime()
	usage := []*runtimeapi.FilesystemUsage{{FsId: &runtimeapi.FilesystemIdentifier{Mountpoint: "/var/lib"}, UsedBytes: new(runtimeapi.UInt64Value)}}
	idle.ImageService.FakeFilesystemUsage, idle.ImageService.FakeContainerFilesystemUsage = usage, usage
	harness.Must(t, idle.Start("unix://"+h.Path(socket)))
	t.Cleanup(idle.Stop)
	return "unix://" + socket
}

// addCRIImages follows the Dockerfiles and the script in cri-tools' images folder.
func addCRIImages(t *testing.T, r *standin.Registry) {
	const e2e, own = "registry.k8s.io/e2e-test-images/", "gcr.io/k8s-staging-cri-tools/"
	folder := ociimage.File{Mode: fs.ModeDir}
	// Debian builds busybox without ipcs and pgrep.
	base, tools := standin.Busybox(t), standin.Debian(t, "cri", map[string]string{"/bin/busybox": "busybox", "/bin/ipcs": "ipcs", "/bin/pgrep": "pgrep"})
	add := func(ref, user string, cmd []string, layers ...standin.Files) {
		r.Add(t, ref, standin.Image{Layers: append([]standin.Files{base}, layers...), Cmd: cmd, User: user})
	}
	shell := []string{"sh"}
	// A test masks /bin/ls. So that must be no symlink, and the shell must look for it, which the static one does not.
	tools["/bin/ls"] = tools["/bin/busybox"]
	add(e2e+"busybox:1.29-2", "", shell, tools)
	r.Add(t, "registry.k8s.io/pause:3.9", standin.Image{Layers: []standin.Files{{"/pause": program(t, "pause")}}, Entrypoint: []string{"/pause"}, User: "65535:65535"})
	add(e2e+"nonewprivs:1.3", "", []string{"nnp"}, standin.Files{"/usr/local/bin/nnp": {Data: program(t, "nonewprivs").Data, Mode: fs.ModeSetuid | 0o755}})

	nginx := standin.Debian(t, "cri", map[string]string{"/usr/sbin/nginx": "nginx"})
	maps.Copy(nginx, standin.Files{
		"/etc/nginx/nginx.conf":            standin.Text("user nobody nogroup;\npid /var/run/nginx.pid;\nerror_log stderr;\nevents {}\nhttp { access_log /dev/stdout; include conf.d/*.conf; }\n"),
		"/usr/share/nginx/html/index.html": standin.Text("nginx\n"),
		"/var/run":                         folder, "/var/lib/nginx": folder, "/var/log/nginx": folder,
	})
	for ref, site := range map[string]ociimage.File{
		e2e + "nginx:1.14-2":                    standin.Text("server { listen 80; root /usr/share/nginx/html; }\n"),
		own + "hostnet-nginx-" + runtime.GOARCH: standin.Copy(t, filepath.Join(workDir, "cri-tools/images/hostnet-nginx/default.conf")),
	} {
		add(ref, "", []string{"nginx", "-g", "daemon off;"}, nginx, standin.Files{"/etc/nginx/conf.d/default.conf": site})
	}

	httpd := standin.Debian(t, "cri", map[string]string{"/usr/sbin/httpd": "apache2"})
	config := "Listen 80\nUser nobody\nGroup nogroup\nPidFile /tmp/httpd.pid\nErrorLog /proc/self/fd/2\nDocumentRoot /www\n"
	for _, module := range []string{"mpm_prefork", "authz_core", "dir"} {
		file := "/usr/lib/apache2/modules/mod_" + module + ".so"
		httpd[file] = standin.Copy(t, ".cache/debs/cri"+file)
		config += fmt.Sprintf("LoadModule %s_module %s\n", module, file)
	}
	httpd["/etc/apache2/apache2.conf"], httpd["/www/index.html"] = standin.Text(config+"ServerName localhost\n"), standin.Text("httpd\n")
	add(e2e+"httpd:2.4.39-4", "", []string{"/usr/sbin/httpd", "-DFOREGROUND"}, httpd)

	for name, user := range map[string]string{"uid": "1002", "username": "www-data", "uid-group": "1003:1004", "username-group": "www-data:1004"} {
		add(own+"test-image-user-"+name, user, shell)
	}
	add(own+"test-image-predefined-group", "1000", shell, standin.Files{
		"/etc/passwd": standin.Text(string(base["/etc/passwd"].Data) + "default-user:x:1000:1000::/home:/bin/sh\n"),
		"/etc/group":  standin.Text(string(base["/etc/group"].Data) + "default-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\n"),
	})
	for name, file := range map[string]string{
		"1": "test-image-1", "2": "test-image-2", "3": "test-image-3", "latest": "test-image-latest", "tag:test": "test", "tag:all": "all", "tags:1": "same-image",
	} {
		add(own+"test-image-"+name, "", shell, standin.Files{file: standin.Text("")})
	}
	r.Alias(t, own+"test-image-tags:1", own+"test-image-tags:2")
	r.Alias(t, own+"test-image-tags:1", own+"test-image-tags:3")
}
