package supervise

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"skerry/internal/log"
)

// restartsVariable counts quick restarts in a row across exec.
const restartsVariable = "_SKERRY_RESTARTS"

// Restarted reports whether this process came from Self.Restart.
func Restarted() bool { return os.Getenv(restartsVariable) != "" }

// Self is this process as it was started.
type Self struct {
	environ []string
	began   time.Time
}

// RememberSelf must be called before anything changes the environment.
func RememberSelf() Self { return Self{environ: os.Environ(), began: time.Now()} }

// Restart replaces the process with a fresh start of itself, after a back-off.
// Upstream's components cannot start twice in one process. It returns nil if
// ctx ends first.
func (s Self) Restart(ctx context.Context, why error) error {
	restarts, _ := strconv.Atoi(os.Getenv(restartsVariable))
	if time.Since(s.began) > stableAfter {
		restarts = 0
	}
	delay := min(100*time.Millisecond<<min(restarts, 10), 30*time.Second)
	log.Warnf("Restarting in %s, with pods left running: %v", delay, why)
	if !Sleep(ctx, delay) {
		return nil
	}
	s.environ = append(firstStart(s.environ), restartsVariable+"="+strconv.Itoa(restarts+1))
	return s.Exec(os.Args[1:]...)
}

func firstStart(environ []string) []string {
	return slices.DeleteFunc(environ, func(v string) bool { return strings.HasPrefix(v, restartsVariable+"=") })
}

// Deputy runs another binary with this process's arguments, as at a first
// start, until it or ctx ends.
func Deputy(ctx context.Context, program string) error {
	// As the host shuts down, it stops the pods too.
	deputy := Child{Program: program, Command: os.Args[1], Args: os.Args[2:], Env: firstStart(os.Environ()), Stateless: true, StopTimeout: 80 * time.Second}
	return deputy.RunOnce(ctx)
}

// Exec replaces the process with this program run with args.
func (s Self) Exec(args ...string) error {
	// Going by the file's name keeps the process's name in ps.
	program, err := os.Executable()
	if _, missing := os.Stat(program); err != nil || missing != nil {
		program = "/proc/self/exe"
	}
	return syscall.Exec(program, append([]string{os.Args[0]}, args...), s.environ)
}
