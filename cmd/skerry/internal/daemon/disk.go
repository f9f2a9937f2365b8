package daemon

import (
	"context"
	"errors"
	"time"

	"skerry/internal/depot"
	"skerry/internal/disk"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/supervise"
)

// maxLogBytes is the size at which the file of --log starts again.
const maxLogBytes = 10 << 20

func reserve(dir paths.Data) disk.Reserve { return disk.Reserve(dir.Reserve()) }

// watchDisk tells of the faults that only make other components fail later.
func watchDisk(dir paths.Data) supervise.Component {
	check := func() error {
		if _, err := depot.Depot(dir.Depot()).Catalog(); errors.Is(err, depot.ErrDamaged) {
			return health.Summarize("see to each", reserve(dir).Keep(), err)
		}
		return reserve(dir).Keep()
	}
	return supervise.Component{Name: "disk", Quiet: true, Run: func(ctx context.Context, report func(error)) error {
		return supervise.Reconcile(ctx, nil, 30*time.Second, report, func(context.Context) error { return health.Warning(check()) })
	}}
}
