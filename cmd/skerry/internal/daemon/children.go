package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"skerry/embed/helm"
	"skerry/embed/upstream"
	"skerry/internal/helmjob"
	"skerry/internal/supervise"
	"skerry/netplugin/ingress/proxy"
)

// Helm is the process that does one job for the Helm controller.
func Helm(ctx context.Context) error {
	var job helmjob.Job
	ctx, err := supervise.Adopt(ctx, &job)
	if err = errors.Join(err, upstream.CaptureLogs(0, func(err error) { panic(err) })); err != nil {
		return err
	}
	// Libraries print there too.
	out := os.Stdout
	if os.Stdout, err = os.OpenFile(os.DevNull, os.O_WRONLY, 0); err != nil {
		return err
	}
	result, err := helm.Run(ctx, job)
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(result)
}

// Ingress is the process that serves routes.
func Ingress(ctx context.Context) error {
	// It shares its user with other programs, which must not read its keys, and it never needs more rights.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	return proxy.Run(ctx, os.Stdin, os.Stdout)
}
