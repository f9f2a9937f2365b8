package memory

import (
	"fmt"
	"os"
	"strconv"
)

// Score ranks a process for the kernel's OOM killer, which adds it to the
// thousandths of all memory that the process holds, and kills the highest.
// Children inherit it. The kubelet gives containers their own: -997 if
// Guaranteed, and otherwise 3 to 1000.
type Score int

const (
	// Essential is the kubelet's own. At -1000, a leak would take the machine down.
	Essential Score = -999
	// Exposed outlasts the host's programs, unless its clients make it take half of all memory.
	Exposed Score = -500
	// Expendable is for work that is tried again.
	Expendable Score = 1000
)

// Apply gives a process the score. Where that is not allowed, as `skerry doctor`
// reports, the process keeps the one that it has.
func (s Score) Apply(pid int) {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte(strconv.Itoa(int(s))), 0)
}
