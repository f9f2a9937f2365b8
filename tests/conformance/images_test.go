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
	"stand-in": func(t *testing.T, r *standin.Registry) { addStandIns(t, r, basicRecipes, otherRecipes) },
	"official": func(t *testing.T, r *standin.Registry) {
		for ref := range wanted(t, basicRecipes, otherRecipes) {
			r.AddOfficial(t, ref)
		}
	},
}

func basicImages(t *testing.T, r *standin.Registry) { addStandIns(t, r, basicRecipes) }

// A recipe follows the image's Dockerfile in Kubernetes' test/images.
type recipe func(*testing.T) standin.Image

// The images that the tests start, by the last part of their repository's name.
var (
	basicRecipes = map[string]recipe{"busybox": busybox, "pause": pause}
	otherRecipes = map[string]recipe{
		"agnhost": agnhost, "etcd": etcd, "glibc-dns-testing": dnsTools, "kitten": webserver("kitten"),
		"nautilus": webserver("nautilus"), "nginx": nginx, "sample-apiserver": sampleAPIServer,
	}
)

// wanted takes the full names from e2e.test, so that they follow its version.
func wanted(t *testing.T, books ...map[string]recipe) map[string]recipe {
	found := map[string]recipe{}
	for ref := range strings.FieldsSeq(askE2E(t, "--list-images")) {
		name, _, _ := strings.Cut(path.Base(ref), ":")
		for _, book := range books {
			// Tests expect pulls from the other registries to fail.
			if book[name] != nil && strings.HasPrefix(ref, "registry.k8s.io/") {
				found[ref] = book[name]
			}
		}
	}
	return found
}

func addStandIns(t *testing.T, r *standin.Registry, books ...map[string]recipe) {
	for ref, build := range wanted(t, books...) {
		r.Add(t, ref, build(t))
	}
}

func program(t *testing.T, name string) ociimage.File { return standin.Copy(t, built(name)) }

func source(t *testing.T, file string) ociimage.File {
	copied := standin.Copy(t, filepath.Join(workDir, "source/test/images", file))
	copied.Mode = 0o644
	return copied
}

func busybox(t *testing.T) standin.Image {
	return standin.Image{Layers: []standin.Files{standin.Busybox(t)}, Cmd: []string{"sh"}}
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
