package vm

import (
	"testing"

	"skerry/internal/release"
	"skerry/tests/harness"
	"skerry/tests/vm/guest"
)

// TestARM installs under OpenRC, on boards that have no network.
func TestARM(t *testing.T) {
	for _, machine := range []struct{ name, arch, kernel, uname string }{
		{"arm64", "arm64", "arm64", "aarch64"},
		{"armv7", "armv7", "armv7", "armv7l"},
		// As Raspberry Pi OS of 32 bits is on a Pi 4.
		{"armv7-on-arm64", "armv7", "arm64", "aarch64"},
	} {
		t.Run(machine.name, func(t *testing.T) {
			requireSuite(t, machine.arch, machine.kernel)
			media := releaseFiles(release.FileName(machine.arch), release.FileName(machine.kernel))
			n := bootNode(t, guest.Options{Name: "board", Arch: machine.arch, KernelArch: machine.kernel, Media: media})
			n.expect(t, "uname -m", machine.uname)

			out := n.Run(t, "SKERRY_TOKEN="+guest.Quote(awkwardToken)+" sh /media/install.sh 2>&1")
			t.Log(out)
			harness.Must(t, harness.Contains(out, "Fetching "+release.FileName(machine.arch), "signature is good", "is ready on board"))
			n.checkToken(t)

			n.serve(t, "web", n, webAddress)
			harness.Must(t, harness.Contains(n.exec(t, "web", "get http://web.default"), `"hostname":"web"`))
			n.awaitHealth(t)

			n.Reboot(t)
			n.expect(t, "cat /var/lib/web/stopped", "stopped gracefully")
			n.call(t, webAddress)
		})
	}
}
