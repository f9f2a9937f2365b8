// Package memory shares a machine's memory between the host, Skerry and pods,
// and tells the kernel whom to kill when it runs out.
package memory

import (
	"fmt"
	"os"
)

// MiB is a mebibyte.
const MiB = 1 << 20

// Total is the machine's memory in bytes, from where the kubelet takes it. It
// is 0 if that cannot be read.
func Total() int64 {
	info, _ := os.ReadFile("/proc/meminfo")
	var kib int64
	_, _ = fmt.Sscanf(string(info), "MemTotal: %d kB", &kib)
	return kib << 10
}

// needed is what an idle Skerry works in: its heap, and the code that it keeps running.
func needed(server bool) int64 {
	if server {
		return 320 * MiB
	}
	return 88 * MiB
}

// Protected is how much of Skerry's memory the kernel should never reclaim. It
// is less than the reserve of the smallest machine, to leave room for a kubectl.
func Protected(server bool) int64 { return needed(server) / 4 * 3 }

// Reserve is what pods may not request, in bytes.
type Reserve struct {
	// Skerry and Host, the kernel and other programs, are out of pods' reach.
	Skerry, Host int64
	// Eviction is how close pods may come to their bound before one is evicted.
	Eviction int64
}

// ReserveOf returns the default for a machine with total bytes.
func ReserveOf(total int64, server bool) Reserve {
	// A larger machine runs more pods, and has more pages to keep track of.
	growth := min(total/40, 512*MiB)
	r := Reserve{Skerry: needed(server) + growth, Host: 48*MiB + growth, Eviction: max(MiB, min(total/32, 100*MiB))}
	// Pods get a quarter even of the smallest, where Skerry reads its code from disk more often.
	if wanted, most := (r.Skerry+r.Host)>>10, total/4*3>>10; wanted > most {
		r.Skerry, r.Host = r.Skerry*most/wanted, r.Host*most/wanted
	}
	return r
}
