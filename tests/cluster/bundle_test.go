package cluster

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"skerry/internal/helmjob"
	"skerry/internal/paths"
	"skerry/internal/release"
	"skerry/tests/harness"
)

const (
	benchDir = "/var/lib/bench"
	usbFile  = "/var/lib/usb.tar"
)

// workshop is where an operator who is not root makes bundles, on a network of its own.
type workshop struct{ *harness.Host }

func newWorkshop(t *testing.T) workshop {
	w := workshop{harness.NewHost(t)}
	w.Run(t, "install", "-d", "-m777", benchDir)
	w.bundle(t, "keygen")
	return w
}

func (w workshop) try(args ...string) (string, error) {
	return w.Try("env", append([]string{"-C", benchDir, "HOME=" + benchDir, "TMPDIR=" + benchDir,
		"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "skerry", "bundle"}, args...)...)
}

func (w workshop) bundle(t *testing.T, args ...string) string {
	t.Helper()
	out, err := w.try(args...)
	harness.Must(t, err)
	return out
}

func (w workshop) put(t *testing.T, file, text string) {
	w.WriteFile(t, benchDir+"/"+file, text, 0o644)
}

func (w workshop) get(t *testing.T, file string) string { return w.ReadFile(t, benchDir+"/"+file) }

func (w workshop) beTrustedBy(t *testing.T, h *harness.Host) {
	h.WriteFile(t, paths.TrustedKeys+"/operator.pub", w.get(t, "operator.pub"), 0o644)
}

func applyBundle(t *testing.T, h *harness.Host, content string, flags ...string) (string, error) {
	h.WriteFile(t, usbFile, content, 0o600)
	return h.Try("skerry", append([]string{"bundle", "apply", usbFile}, flags...)...)
}

// unseenImage is the workload, with a layer that no node has.
func unseenImage(t *testing.T, version string, size int64) v1.Image {
	layer, err := random.Layer(size, types.DockerLayer)
	harness.Must(t, err)
	image, err := mutate.AppendLayers(workloadImage(t, version), layer)
	harness.Must(t, err)
	return image
}

func deploymentOnEdge(name, image string) string {
	return fmt.Sprintf("---\napiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: %s\nspec:\n  selector: {matchLabels: {app: '%[1]s'}}\n  template:\n"+
		"    metadata: {labels: {app: '%[1]s'}}\n    spec: {nodeName: edge, terminationGracePeriodSeconds: 0, containers: [{name: main, image: '%s'}]}\n", name, image)
}

func awaitDeployed(t *testing.T, c *harness.Cluster, deployment, version string) {
	t.Helper()
	expectInPod(t, c, "deployment/"+deployment, version, "env", "WORKLOAD_VERSION")
}

// stockWorkshop gives the workshop an application whose parts come from every
// kind of source, and returns the flags that bundle it.
func stockWorkshop(t *testing.T, w workshop) []string {
	mirror, private := startRegistry(t, w.Host, ""), startRegistry(t, w.Host, "reader")
	w.put(t, "ca.crt", private.ca)
	w.put(t, "registries.yaml", fmt.Sprintf("mirrors: {shop.test: {endpoint: ['http://%s']}}\nconfigs: {'%s': {tls: {ca_file: %s/ca.crt}}}\n", mirror.host, private.host, benchDir))
	w.put(t, ".docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, private.host, base64.StdEncoding.EncodeToString([]byte("reader:reader-secret"))))

	image := unseenImage(t, "pinned", 1<<10)
	config, err := image.ConfigFile()
	harness.Must(t, err)
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: unseenImage(t, "foreign", 1<<10), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
		mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	tag, err := name.NewTag(mirror.backDoor.Listener.Addr().String() + "/till:1")
	harness.Must(t, err)
	harness.Must(t, remote.WriteIndex(tag, index))
	pin, err := index.Digest()
	harness.Must(t, err)
	mirror.push(t, "stock:2", unseenImage(t, "second", 1<<10))
	private.push(t, "stock:1", unseenImage(t, "private", 1<<10))
	w.put(t, "labels.tar.zst", zstandard(t, dockerArchive(t, "shop.test/labels:1", unseenImage(t, "archived", 1<<10))))

	template := deploymentOnEdge("{{ .Release.Name }}", "{{ .Values.image }}")
	chart, err := mutate.AppendLayers(empty.Image, static.NewLayer(
		packChart(t, "1.0.0", map[string]string{"values.yaml": "image: shop.test/unused:1\n", "templates/app.yaml": template}), "application/vnd.cncf.helm.chart.content.v1.tar+gzip"))
	harness.Must(t, err)
	mirror.push(t, "charts/demo:1.0.0", mutate.ConfigMediaType(mutate.MediaType(chart, types.OCIManifestSchema1), "application/vnd.cncf.helm.config.v1+json"))
	w.put(t, "labels/Chart.yaml", "apiVersion: v2\nname: labels\nversion: 0.1.0\n")
	w.put(t, "labels/values.yaml", "image: shop.test/labels:1\n")
	w.put(t, "labels/templates/app.yaml", template)
	w.put(t, "labels/templates/test.yaml", "apiVersion: v1\nkind: Pod\nmetadata: {name: test, annotations: {helm.sh/hook: test}}\nspec: {containers: [{image: shop.test/unused:1}]}\n")
	repository, ca := startChartRepository(t, w.Host)

	w.put(t, "shop/till.yaml", "\ufeff"+strings.ReplaceAll(deploymentOnEdge("till", "shop.test/till:1@"+pin.String()), "\n", "\r\n"))
	w.put(t, "shop/charts.yaml", helmChartText("stock", "chart: oci://"+mirror.host+"/charts/demo", "version: 1.0.0", "plainHTTP: true")+
		helmChartText("labels", "chart: "+helmjob.StaticPrefix+"labels-0.1.0.tgz")+
		helmChartText("prices", "chart: demo", "repo: "+repository, "version: 1.x", "authSecret: {name: login}", fmt.Sprintf("repoCA: %q", ca))+
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {username: reader, password: reader-secret}}\n")
	w.put(t, "shop/values.yaml", stockValues(private.host+"/stock:1"))
	w.Run(t, "chmod", "-R", "a+X", benchDir)
	return []string{"--private-registry=registries.yaml", "-f", "shop", "--chart=labels", "--image-archive=labels.tar.zst"}
}

func stockValues(image string) string {
	return "{apiVersion: helm.cattle.io/v1, kind: HelmChartConfig, metadata: {name: stock}, spec: {valuesContent: 'image: " + image + "'}}\n"
}

func TestBundles(t *testing.T) {
	t.Parallel()
	w := newWorkshop(t)
	flags := stockWorkshop(t, w)
	create := func(t *testing.T, file string, more ...string) string {
		t.Helper()
		w.bundle(t, slices.Concat([]string{"create", file}, flags, more)...)
		return w.get(t, file)
	}
	first := create(t, "first.tar")
	w.put(t, "shop/values.yaml", stockValues("shop.test/stock:2"))
	delta := create(t, "delta.tar", "--since=first.tar")

	t.Run("the operator can look into it", func(t *testing.T) {
		expectText(t, w.bundle(t, "inspect", "first.tar"), "shop.test/till@sha256:", "shop.test/labels:1", "/stock:1", "labels-0.1.0.tgz", "shop/till.yaml")
		expectText(t, w.bundle(t, "inspect", "delta.tar", "-o", "json"), `"base"`, "shop.test/stock:2")
		expectText(t, w.bundle(t, "verify", "first.tar", "--key=operator.pub"), "is whole")
		expectText(t, w.Run(t, "tar", "tf", benchDir+"/first.tar"), "index.json\nindex.json.sig\nblobs/sha256/")
		layers, err := workloadImage(t, "any").Layers()
		harness.Must(t, err)
		if shared, err := layers[0].Size(); err != nil || len(first) > int(shared*3/2) || len(delta) > int(shared/10) {
			t.Errorf("with a shared layer of %d bytes, the bundle has %d and the delta %d: %v", shared, len(first), len(delta), err)
		}
		if create(t, "again.tar", "--since=first.tar") != delta {
			t.Error("the same input gave another bundle")
		}
		_, err = w.try("keygen")
		expectError(t, err, "operator.key exists")
	})

	t.Run("a chart alone brings its images", func(t *testing.T) {
		w.put(t, "values.yaml", "image: shop.test/stock:2\n")
		expectText(t, w.bundle(t, "create", "chart.tar", flags[0], "--chart=labels", "--values=values.yaml"), "labels-0.1.0.tgz", "shop.test/stock:2")
	})

	h := harness.NewHost(t)
	w.beTrustedBy(t, h)
	t.Run("a refusal changes nothing", func(t *testing.T) { checkBundleRefusals(t, w, h, first, delta, create) })

	c := harness.StartCluster(t, h)
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
	t.Run("pods run on the agent", func(t *testing.T) {
		_, err := applyBundle(t, h, first)
		harness.Must(t, err)
		for deployment, version := range map[string]string{"till": "pinned", "stock": "private", "labels": "archived"} {
			awaitDeployed(t, c, deployment, version)
		}
		awaitChart(t, c, "prices", "Deployed", "1.0.0")
	})

	t.Run("a delta upgrades a release", func(t *testing.T) {
		_, err := applyBundle(t, h, delta)
		harness.Must(t, err)
		awaitDeployed(t, c, "stock", "second")
	})

	t.Run("an agent trusts its server's keys", func(t *testing.T) {
		w.put(t, "own.tar.gz", gzipped(t, ociArchive(t, "shop.test/own:1", unseenImage(t, "own", 1<<10))))
		out, err := applyBundle(t, edge.Host, create(t, "own.tar", "--image-archive=own.tar.gz"))
		harness.Must(t, err)
		if expectText(t, out, "This is an agent"); edge.Exists(dataDir + "/server") {
			t.Error("the agent has a server's folder")
		}
		c.Apply(t, deploymentOnEdge("own", "shop.test/own:1"))
		awaitDeployed(t, c, "own", "own")
	})

	t.Run("what is removed frees its space", func(t *testing.T) {
		blobs := func() int { return len(strings.Fields(h.Run(t, "ls", dataDir+"/depot/blobs"))) }
		before := blobs()
		h.Run(t, "skerry", "bundle", "remove", "image", "shop.test/labels:1")
		if list := h.Run(t, "skerry", "bundle", "list"); strings.Contains(list, "labels:1") || !strings.Contains(list, "stock:2") || blobs() != before-3 {
			t.Errorf("%d of %d blobs are left, want all but a manifest, a config and a layer:\n%s", blobs(), before, list)
		}
	})
}

// checkBundleRefusals needs a host that has no data directory yet.
func checkBundleRefusals(t *testing.T, w workshop, h *harness.Host, good, delta string, create func(*testing.T, string, ...string) string) {
	w.bundle(t, "keygen", "stranger")
	other := release.Architectures[(slices.Index(release.Architectures, release.Here())+1)%2]
	foreign, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: other})
	harness.Must(t, err)
	w.put(t, "foreign-image.tar", dockerArchive(t, "shop.test/foreign:1", foreign))
	w.bundle(t, "create", "foreign.tar", "--arch", other, "--image-archive=foreign-image.tar")
	altered := []byte(good)
	altered[len(good)/2] ^= 1
	for words, content := range map[string]string{
		"is cut short":        good[:len(good)-512],
		"altered or damaged":  string(altered),
		"its signature":       strings.Replace(good, "shop/till.yaml", "shop/tilt.yaml", 1),
		"leaves its folder":   strings.Replace(good, "shop/till.yaml", "../../til.yaml", 1),
		"no trusted key":      create(t, "stranger.tar", "--key=stranger.key"),
		"and this machine is": w.get(t, "foreign.tar"),
		"is a delta":          delta,
		"is not a bundle":     w.get(t, "foreign-image.tar"),
	} {
		_, err := applyBundle(t, h, content)
		if expectError(t, err, words, "Fix:"); h.Exists(dataDir) {
			t.Fatalf("the refusal that says %q made the data directory", words)
		}
	}
	const small = "/var/lib/small"
	h.Run(t, "mkdir", small)
	h.Run(t, "mount", "-t", "tmpfs", "-o", "size=1m", "small", small)
	_, err = applyBundle(t, h, good, "--data-dir", small+"/data")
	if expectError(t, err, "too little disk"); h.Run(t, "ls", "-A", small) != "" {
		t.Error("the small disk was written to")
	}
	_, err = applyBundle(t, h, w.get(t, "foreign.tar"), "--other-arch", "--data-dir", small+"/data")
	harness.Must(t, err)
}

func TestAirgapBundleSurvivesPowerCuts(t *testing.T) {
	harness.Slow(t, "airgap")
	w, h := newWorkshop(t), harness.NewHost(t)
	w.put(t, "large.tar", dockerArchive(t, "shop.test/large:1", unseenImage(t, "large", 64<<20)))
	w.put(t, "app.yaml", strings.Replace(deploymentOnEdge("large", "shop.test/large:1"), "nodeName: edge", "nodeName: server", 1))
	w.bundle(t, "create", "app.tar", "-f", "app.yaml", "--image-archive=large.tar")
	w.beTrustedBy(t, h)
	h.WriteFile(t, usbFile, w.get(t, "app.tar"), 0o600)
	h.Sync(t)
	const manifest = dataDir + "/server/manifests/app.yaml"
	// Each cut comes a step later, and the last when apply has said that it is done.
	for blobs := range 6 {
		apply := h.Start(t, "skerry", "bundle", "apply", usbFile)
		for apply.Running() {
			if begun, _ := os.ReadDir(h.Path(dataDir + "/depot/blobs")); blobs < 5 && len(begun) > blobs {
				break
			}
			time.Sleep(time.Millisecond)
		}
		harness.Must(t, errors.Join(h.PowerCut(), h.Boot()))
		listed := strings.Count(h.Run(t, "skerry", "bundle", "list"), "sha256:")
		if t.Logf("cut %d left %d entries", blobs, listed); listed == 2 && !h.Exists(manifest) || listed == 0 && h.Exists(manifest) {
			t.Fatal("the bundle is half applied")
		}
	}
	awaitDeployed(t, harness.StartCluster(t, h), "large", "large")
}

// TestAirgapBundleInstallsABareMachine runs the lines in the manual.
func TestAirgapBundleInstallsABareMachine(t *testing.T) {
	harness.Slow(t, "airgap")
	w, h := newWorkshop(t), bareHost(t, harness.NewNetwork(t), "edge")
	w.put(t, "image.tar", dockerArchive(t, "shop.test/till:1", unseenImage(t, "first", 1<<10)))
	w.put(t, "app.yaml", deploymentOnEdge("till", "shop.test/till:1"))
	publishRelease(t, w.Host, benchDir+"/release", harness.SkerryBinary())
	_, err := w.try("create", "shop.tar", "--binary=release")
	expectError(t, err, "no trusted key")
	w.Run(t, "sh", "-c", `cd "$0" && openssl dgst -sha256 -sign operator.key -out release/SHA256SUMS.sig release/SHA256SUMS`, benchDir)
	w.bundle(t, "create", "shop.tar", "-f", "app.yaml", "--image-archive=image.tar", "--binary=release")
	w.bundle(t, "create", "same.tar", "--since=shop.tar", "--binary", harness.SkerryBinary())
	if members := w.Run(t, "tar", "tf", benchDir+"/same.tar"); strings.Contains(members, "release/") {
		t.Errorf("a delta with the same binary holds %s", members)
	}
	w.bundle(t, "keygen", "stranger")

	manual, err := os.ReadFile("../../docs/bundles.md")
	harness.Must(t, err)
	_, lines, _ := strings.Cut(string(manual), "```sh\ntar xf ")
	lines, _, _ = strings.Cut("tar xf "+strings.ReplaceAll(lines, "sudo ", ""), "```")
	install := func(dir, key string) error {
		h.WriteFile(t, dir+"/shop.tar", w.get(t, "shop.tar"), 0o644)
		h.WriteFile(t, dir+"/operator.pub", w.get(t, key), 0o644)
		_, err := h.Try("env", "-C", dir, "sh", "-c", lines)
		return err
	}
	if expectError(t, install("/var/lib/wrong", "stranger.pub"), "Verification"); h.Exists(harness.Installed) {
		t.Fatal("it was installed with a stranger's key")
	}
	harness.Must(t, install("/var/lib/right", "operator.pub"))
	awaitDeployed(t, harness.Connect(t, h, h.Start(t, "tail", "-n", "+1", "-f", "/var/log/stand-in.log")), "till", "first")
	expectText(t, h.Run(t, "skerry", "bundle", "list"), "binary", "/"+release.Here())
}
