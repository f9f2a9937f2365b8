package leases

import (
	"cmp"
	"errors"
	"slices"
)

// firstHost follows the subnet's own address and its gateway's.
const firstHost = 2

// lease ties a host number in the subnet to a pod.
type lease struct {
	Host int    `json:"host"`
	Pod  string `json:"pod"`
	// Sandbox is the pod's, or empty once that has been torn down. The lease
	// stays, because a pod that restarts is torn down first.
	Sandbox string `json:"sandbox,omitempty"`
}

// table has the lease that was touched longest ago first. That needs no clock.
type table []lease

// acquire gives a pod the number that it had, else one never used, else the
// one released longest ago. Only as a last resort does it take that of a pod
// that has not come back since the boot.
func (t *table) acquire(pod, sandbox string, size int, running func(lease) bool) (host int, err error) {
	*t = slices.DeleteFunc(*t, func(l lease) bool { return l.Host < firstHost || l.Host >= size-1 })
	i := slices.IndexFunc(*t, func(l lease) bool { return l.Pod == pod })
	if i < 0 && len(*t) < size-1-firstHost {
		for _, l := range slices.SortedFunc(slices.Values(*t), func(a, b lease) int { return cmp.Compare(a.Host, b.Host) }) {
			if l.Host == firstHost+host {
				host++
			}
		}
		*t = append(*t, lease{firstHost + host, pod, sandbox})
		return firstHost + host, nil
	}
	if i < 0 {
		i = slices.IndexFunc(*t, func(l lease) bool { return l.Sandbox == "" })
	}
	if i < 0 {
		i = slices.IndexFunc(*t, func(l lease) bool { return !running(l) })
	}
	if i < 0 {
		return 0, errors.New("every address of this node's pod subnet is in use")
	}
	return t.touch(i, pod, sandbox), nil
}

func (t *table) release(sandbox string) {
	if i := slices.IndexFunc(*t, func(l lease) bool { return l.Sandbox == sandbox }); i >= 0 {
		t.touch(i, (*t)[i].Pod, "")
	}
}

func (t *table) touch(i int, pod, sandbox string) (host int) {
	host = (*t)[i].Host
	*t = append(slices.Delete(*t, i, i+1), lease{host, pod, sandbox})
	return host
}
