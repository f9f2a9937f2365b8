package cluster

import (
	"os"
	"testing"
	"time"

	"skerry/tests/harness"
)

func TestGuidesOnThreeNodes(t *testing.T) {
	r := newGuideReader(t, "server", "agent-1", "agent-2")
	r.addImages(t)
	publishRelease(t, r.hosts["server"], "/media/stick", harness.SkerryBinary())
	r.follow(t, "README.md", byHand{"Paste that line on `agent-1` and `agent-2`.": r.paste(t, "agent-1", "agent-2")})

	t.Run("web", func(t *testing.T) {
		defer r.lan.Heal(t)
		r.follow(t, "web.md", byHand{
			"Pull the network cable of `agent-2`.": func() { r.hosts["agent-2"].Cut(t) },
			"Plug it in again.":                    func() { r.lan.Heal(t) },
		})
	})
	t.Run("teams", func(t *testing.T) { r.follow(t, "teams.md", nil) })
	t.Run("state", func(t *testing.T) { r.follow(t, "state.md", nil) })
}

func TestGuidesFleet(t *testing.T) {
	r := newGuideReader(t, "server", "pi-1", "pi-2")
	r.addImages(t)
	publishRelease(t, r.hosts["server"], "/media/stick", harness.SkerryBinary())
	makeWritable(t, r.hosts["pi-1"], "/boot")
	r.hosts["pi-1"].WriteFile(t, "/boot/firmware/cmdline.txt", "console=tty1 root=/dev/mmcblk0p2 rootwait", 0o644)
	r.hosts["pi-2"].Degrade(t, 300*time.Millisecond, 0.02)
	r.follow(t, "fleet.md", byHand{
		"Do the same on `pi-2`, and reboot both.": func() { // these hosts have the controller already
			const config = "/etc/skerry/config.yaml"
			r.hosts["pi-2"].WriteFile(t, config, r.hosts["pi-1"].ReadFile(t, config), 0o644)
		},
		"Paste that line on `pi-1` and `pi-2`.": func() {
			// The binary crosses a good link: Degrade carries each frame through this process.
			r.hosts["pi-2"].InstallBinary(t)
			r.hosts["pi-2"].Env = []string{"INSTALL_SKERRY_SKIP_DOWNLOAD=true"}
			r.paste(t, "pi-1", "pi-2")()
		},
		"Pull the network cable of `pi-1`.":                func() { r.hosts["pi-1"].Cut(t) },
		"Cut the power of `pi-1`, and switch it on again.": func() { r.cutPower(t, "pi-1") },
		"Plug the cable in again.":                         func() { r.lan.Heal(t) },
	})
}

func TestGuidesFactory(t *testing.T) {
	r := newGuideReader(t, "office", "server", "line-1")
	office := r.hosts["office"]
	r.lan.Partition(t, []*harness.Host{office}, []*harness.Host{r.hosts["server"], r.hosts["line-1"]})
	office.Link(t, "skerry", harness.SkerryBinary())
	hub := startRegistry(t, office, "")
	office.WriteFile(t, "/etc/skerry/registries.yaml", "mirrors: {docker.io: {endpoint: ['http://"+hub.host+"']}}\n", 0o600)
	for _, name := range guideImages {
		image, err := busyboxStandIn(t, name).Image()
		harness.Must(t, err)
		hub.push(t, "library/"+name, image)
	}
	signer := office.TrustNewKey(t) // as a released binary trusts its own release's
	r.follow(t, "factory.md", byHand{
		"Put a release's folder at `release-1`.":        func() { office.AddRelease(t, readerHome+"/release-1", harness.NextBuild(t, 0), signer) },
		"Put the next release's folder at `release-2`.": func() { office.AddRelease(t, readerHome+"/release-2", harness.NextBuild(t, 1), signer) },
		"Carry the stick to `server`.":                  func() { r.carryStick(t, "office", "server") },
		"Paste that line on `line-1`.":                  r.paste(t, "line-1"),
	})

	// Only a machine that is behind the bundle is told to upgrade.
	office.Run(t, "cp", "/media/stick/operator.pub", "/etc/skerry/trusted-keys.d/operator.pub")
	office.Run(t, "skerry", "bundle", "apply", "/media/stick/plant-1.tar")
	expectText(t, office.Run(t, "skerry", "bundle", "apply", "/media/stick/plant-2.tar"), "is held, and was not installed")
}

func TestGuidesLaptop(t *testing.T) {
	r := newGuideReader(t, "laptop")
	laptop := devMachine(t, r.hosts["laptop"])
	laptop.Link(t, "skerry", harness.SkerryBinary())
	laptop.Run(t, "sh", "-c", "echo reader:x:1234:1234::"+readerHome+":/bin/sh >>/etc/passwd")
	laptop.WriteFile(t, "/usr/local/sbin/sudo", "#!/bin/sh\nSUDO_UID=1234 SUDO_GID=1234 exec \"$@\"\n", 0o755)
	save := func(name string) func() {
		return func() {
			harness.Must(t, busyboxStandIn(t, name).WriteArchive(laptop.Path(readerHome+"/app.tar"), name))
		}
	}
	r.follow(t, "laptop.md", byHand{
		"Save an image as `app.tar`, as with `docker save -o app.tar busybox:1.36`.": save("busybox:1.36"),
		"Save the next build, here `busybox:1.37`, as `app.tar`.":                    save("busybox:1.37"),
	})
}

// No k3s runs here. The machine has the files that one would leave.
func TestGuidesFromK3s(t *testing.T) {
	r := newGuideReader(t, "server")
	r.addImages(t)
	h := r.hosts["server"]
	publishRelease(t, h, "/media/stick", harness.SkerryBinary())
	manifest, err := os.ReadFile("testdata/notes.yaml")
	harness.Must(t, err)
	for path, text := range map[string]string{
		"/etc/rancher/k3s/config.yaml":                                "node-label: [site=harbour]\ndisable-cloud-controller: true\nselinux: true\n",
		"/etc/rancher/k3s/registries.yaml":                            "mirrors: {}\n",
		"/var/lib/rancher/k3s/server/manifests/notes.yaml":            string(manifest),
		"/var/lib/rancher/k3s/storage/pvc-1_default_notes/index.html": "Written under k3s\n",
	} {
		h.WriteFile(t, path, text, 0o644)
	}
	r.follow(t, "k3s.md", byHand{
		"Stop k3s and its pods with `k3s-killall.sh`.": func() {},
		"Remove k3s with `k3s-uninstall.sh`.":          func() { h.Run(t, "rm", "-r", "/etc/rancher/k3s", "/var/lib/rancher/k3s") },
	})
}
