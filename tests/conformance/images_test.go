package conformance

import (
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"skerry/internal/ociimage"
	"skerry/tests/standin"
)

var imageKinds = map[string]func(*testing.T, *standin.Registry){
	"stand-in": standIns(recipes),
	"official": func(t *testing.T, r *standin.Registry) {
		for ref := range wanted(t, recipes) {
			r.AddOfficial(t, ref)
		}
	},
}

// A recipe follows the image's Dockerfile in Kubernetes' test/images.
type recipe func(*testing.T) standin.Image

// recipes has the images that the tests start, by the last part of their name.
var recipes = map[string]recipe{
	"agnhost":           agnhost,
	"busybox":           busybox,
	"etcd":              etcd,
	"glibc-dns-testing": dnsTools,
	"kitten":            webserver("kitten"),
	"nautilus":          webserver("nautilus"),
	"nginx":             nginx,
	"nonewprivs":        noNewPrivs,
	"pause":             pause,
	"sample-apiserver":  sampleAPIServer,
}

// sliceRecipes need no download, and no more of Go's compiler.
var sliceRecipes = map[string]recipe{"busybox": plainBusybox, "pause": pause}

// wanted takes the full names from e2e.test, so that they follow its version.
func wanted(t *testing.T, recipes map[string]recipe) map[string]recipe {
	found := map[string]recipe{}
	for ref := range strings.FieldsSeq(askE2E(t, "--list-images")) {
		// Tests expect pulls from the other registries to fail.
		if name, _, _ := strings.Cut(path.Base(ref), ":"); recipes[name] != nil && strings.HasPrefix(ref, "registry.k8s.io/") {
			found[ref] = recipes[name]
		}
	}
	return found
}

func standIns(recipes map[string]recipe) func(*testing.T, *standin.Registry) {
	return func(t *testing.T, r *standin.Registry) {
		for ref, build := range wanted(t, recipes) {
			r.Add(t, ref, build(t))
		}
	}
}

func program(t *testing.T, name string) ociimage.File { return standin.Copy(t, built(name)) }

func source(t *testing.T, file string) ociimage.File {
	copied := standin.Copy(t, filepath.Join(workDir, "source/test/images", file))
	copied.Mode = 0o644
	return copied
}

func plainBusybox(t *testing.T) standin.Image {
	return standin.Image{Layers: []standin.Files{standin.Busybox(t)}, Cmd: []string{"sh"}}
}

// Debian's busybox shell drops variables with names such as data-1, which the
// official one passes on. Tests that need them run "sh", and those that expect
// busybox's messages run "/bin/sh".
func busybox(t *testing.T) standin.Image {
	image := plainBusybox(t)
	image.Layers = append(image.Layers, standin.Debian(t, "conformance", map[string]string{"/usr/bin/sh": "bash"}))
	return image
}

func noNewPrivs(t *testing.T) standin.Image {
	nnp := program(t, "nnp")
	nnp.Mode = fs.ModeSetuid | 0o755
	return standin.Image{Layers: []standin.Files{{"/usr/local/bin/nnp": nnp}}, Cmd: []string{"nnp"}}
}

func pause(t *testing.T) standin.Image {
	return standin.Image{Layers: []standin.Files{{"/pause": program(t, "pause")}}, Entrypoint: []string{"/pause"}, User: "65535:65535"}
}

// system stands in for a base image with some packages installed. Its busybox
// is the dynamic build, whose shell lets other programs take an applet's place.
func system(t *testing.T, programs ...string) standin.Files {
	paths := map[string]string{"/bin/busybox": "busybox"}
	for _, name := range programs {
		paths["/usr/bin/"+name] = name
	}
	files := standin.Busybox(t)
	maps.Copy(files, standin.Debian(t, "conformance", paths))
	files["/etc/nsswitch.conf"] = standin.Text("hosts: files dns\n")
	return files
}

func agnhost(t *testing.T) standin.Image {
	base := system(t, "bash", "curl", "dig", "getent", "ip", "nc.openbsd", "nslookup", "socat", "ss")
	// The image volume test looks for this name, to see that the lowest layer is mounted.
	base["/etc/os-release"] = standin.Text("NAME=\"Debian files, standing in for Alpine Linux\"\n")
	base["/bin/bash"] = ociimage.File{Link: "../usr/bin/bash"}
	base["/usr/bin/nc"] = ociimage.File{Link: "nc.openbsd"}
	return standin.Image{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}, Layers: []standin.Files{base, {
		"/agnhost":       program(t, "agnhost"),
		"/agnhost-2":     {Link: "agnhost"},
		"/coredns":       program(t, "coredns"),
		"/localhost.crt": source(t, "agnhost/porter/localhost.crt"),
		"/localhost.key": source(t, "agnhost/porter/localhost.key"),
		"/uploads":       {Mode: fs.ModeDir},
		"/etc/passwd":    standin.Text(string(base["/etc/passwd"].Data) + "user-defined-in-image:x:1000:1000::/home:/bin/sh\n"),
		"/etc/group": standin.Text(string(base["/etc/group"].Data) +
			"user-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\n"),
	}}}
}

func webserver(name string) recipe {
	return func(t *testing.T) standin.Image {
		image := agnhost(t)
		image.Cmd = []string{"test-webserver"}
		image.Layers = append(image.Layers, standin.Files{
			"/data.json":        source(t, name+"/html/data.json"),
			"/" + name + ".jpg": source(t, name+"/html/"+name+".jpg"),
		})
		return image
	}
}

func dnsTools(t *testing.T) standin.Image {
	return standin.Image{Layers: []standin.Files{system(t, "bash", "dig", "getent", "nslookup")}, Cmd: []string{"bash"}}
}

func nginx(t *testing.T) standin.Image {
	return standin.Image{Cmd: []string{"nginx", "-g", "daemon off;"}, Layers: []standin.Files{system(t, "nginx"), {
		"/etc/nginx/nginx.conf": standin.Text("user nobody nogroup;\nerror_log stderr;\nevents {}\n" +
			"http { access_log /dev/stdout; server { listen 80; root /usr/share/nginx/html; } }\n"),
		"/usr/share/nginx/html/index.html": standin.Text("nginx\n"),
		"/run":                             {Mode: fs.ModeDir},
		"/var/lib/nginx":                   {Mode: fs.ModeDir},
		"/var/log/nginx":                   {Mode: fs.ModeDir},
	}}}
}

func etcd(t *testing.T) standin.Image {
	return standin.Image{Layers: []standin.Files{{"/usr/local/bin/etcd": program(t, "etcd")}}, Cmd: []string{"/usr/local/bin/etcd"}}
}

func sampleAPIServer(t *testing.T) standin.Image {
	layers := []standin.Files{standin.Busybox(t), {"/sample-apiserver": program(t, "sample-apiserver")}}
	return standin.Image{Layers: layers, Entrypoint: []string{"/sample-apiserver"}}
}
