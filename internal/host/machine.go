package host

import (
	"cmp"
	"io/fs"
	"strings"
)

// Machine tells a machine from one with a copy of its disk. What is not known is empty.
type Machine struct {
	ID    string `json:"id,omitempty"`
	Board string `json:"board,omitempty"`
}

// ThisMachine describes the host.
func ThisMachine() Machine { return machineIn(rootFS()) }

func machineIn(fsys fs.FS) Machine {
	m := Machine{
		ID:    read(fsys, "etc/machine-id"),
		Board: cmp.Or(read(fsys, "sys/class/dmi/id/product_uuid"), strings.Trim(read(fsys, "sys/firmware/devicetree/base/serial-number"), "\x00")),
	}
	// On a read-only root, systemd makes one up at each boot and mounts it from /run.
	if m.ID == read(fsys, "run/machine-id") && strings.Contains(read(fsys, "proc/self/mountinfo"), " /etc/machine-id ") {
		m.ID = ""
	}
	return m
}

// Differs reports whether the two are surely not the same.
func (m Machine) Differs(other Machine) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return differ(m.ID, other.ID) || differ(m.Board, other.Board)
}
