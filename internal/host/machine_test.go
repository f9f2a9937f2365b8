package host

import (
	"io/fs"
	"testing"
)

func TestMachine(t *testing.T) {
	for want, root := range map[Machine]fs.FS{
		{ID: "a", Board: "pc"}: machine("etc/machine-id", "a\n", "sys/class/dmi/id/product_uuid", "pc\n"),
		{Board: "pi"}:          machine("sys/firmware/devicetree/base/serial-number", "pi\x00"),
		{}:                     machine("etc/machine-id", "a", "run/machine-id", "a", "proc/self/mountinfo", "30 25 0:23 /machine-id /etc/machine-id ro - tmpfs tmpfs rw"),
	} {
		if got := machineIn(root); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
