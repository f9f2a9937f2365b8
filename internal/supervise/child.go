package supervise

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"skerry/internal/drowse"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/memory"
)

// ExitBadSettings is the exit code (EX_CONFIG) of a process that starting
// again cannot help.
const ExitBadSettings = 78

// ExitRestart is the exit code (EX_TEMPFAIL) of a child that asks for a fresh start.
const ExitRestart = 75

// stableAfter is how long a process must live for its next crash to count as a first.
const stableAfter = time.Minute

// Child runs this program again as a subcommand, and restarts it with back-off.
type Child struct {
	Command string
	// Program and Args, if set, are another binary and further arguments.
	Program string
	Args    []string
	// StopTimeout, if set, is how long it may take to stop.
	StopTimeout time.Duration
	// Input reaches the child as JSON on standard input, out of sight of ps.
	Input any
	// Feed, if set, writes the input instead, for as long as each run lasts.
	Feed func(ctx context.Context, to io.Writer)
	// Output, if set, takes standard output.
	Output io.Writer
	// Env, unless nil, replaces the environment.
	Env []string
	// Stateless has it killed with its parent, rather than left to stop in good order while it holds its ports.
	Stateless bool
	// Credential, if set, is the child's user, and Capabilities what it keeps of root's rights.
	Credential   *syscall.Credential
	Capabilities []uintptr
	// OOMScore, if set, replaces the one that it inherits.
	OOMScore memory.Score

	mu   sync.Mutex // guards last
	last error
}

// LastExit tells why the child last ended, or is nil if it never has.
func (c *Child) LastExit() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last
}

// Run keeps the child running until ctx ends or it refuses its settings.
func (c *Child) Run(ctx context.Context, report func(error)) error {
	backoff := Backoff{Min: 500 * time.Millisecond, Max: 30 * time.Second}
	for {
		began := time.Now()
		err := c.RunOnce(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err == nil {
			err = errors.New("it ended by itself")
		}
		if errors.Is(err, ErrBadSettings) {
			return err
		}
		if errors.Is(err, ErrRestart) {
			log.Infof("Restarting the %s process: %v", c.Command, err)
			Sleep(ctx, backoff.Next())
			continue
		}
		if time.Since(began) > stableAfter {
			backoff.Reset()
		}
		c.mu.Lock()
		c.last = health.Problemf("Skerry restarts it with back-off; if it keeps stopping, run with --debug", "the process stopped: %v", err)
		c.mu.Unlock()
		report(c.LastExit())
		if !Sleep(ctx, backoff.Next()) {
			return nil
		}
	}
}

// RunOnce runs the child to its end, and returns its last words if it failed.
func (c *Child) RunOnce(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// /proc/self/exe is this very build, even if the file has been replaced.
	cmd := exec.CommandContext(ctx, cmp.Or(c.Program, "/proc/self/exe"), append([]string{c.Command}, c.Args...)...)
	cmd.Args[0] = os.Args[0]
	// In its own group, the child sees Ctrl-C only when its turn to stop comes.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: c.Credential, AmbientCaps: c.Capabilities}
	if c.Stateless {
		// The kernel goes by the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	}
	cmd.Env, cmd.Stdout = c.Env, c.Output
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = cmp.Or(c.StopTimeout, stopTimeout-time.Second)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	drowse.Wake()
	if err := cmd.Start(); err != nil {
		return err
	}
	if c.OOMScore != 0 {
		c.OOMScore.Apply(cmd.Process.Pid)
	}
	if c.Feed != nil {
		go c.Feed(ctx, stdin)
	} else {
		_ = json.NewEncoder(stdin).Encode(c.Input) // a child that died shows in Wait
	}
	reason := relay(stderr)
	err = cmd.Wait()

	switch {
	case cmd.ProcessState.ExitCode() == ExitBadSettings:
		return BadSettings(errors.New(reason))
	case cmd.ProcessState.ExitCode() == ExitRestart:
		return Restart(errors.New(reason))
	case reason != "" && err != nil:
		return errors.New(reason)
	}
	return err
}

// ErrorPrefix starts the last words of a Skerry command that fails.
const ErrorPrefix = "Error: "

// relay copies a child's log to ours and returns its reason for dying, if it gave one.
func relay(stderr io.Reader) (reason string) {
	reader := bufio.NewReader(stderr)
	for {
		line, err := reader.ReadString('\n')
		if text, ok := strings.CutPrefix(line, ErrorPrefix); ok {
			rest, _ := io.ReadAll(reader)
			return strings.TrimSpace(text + string(rest))
		}
		if reason == "" && (strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")) {
			reason = strings.TrimSpace(line)
		}
		// The API server's etcd client writes JSON here, and cannot be told not to.
		if log.Debugging() || !strings.HasPrefix(line, `{"level":`) {
			log.Raw(line)
		}
		if err != nil {
			return reason
		}
	}
}

// Adopt is the child's side: it reads Child.Input, and returns a context that
// ends when the parent is gone.
func Adopt(ctx context.Context, input any) (context.Context, error) {
	if err := json.NewDecoder(os.Stdin).Decode(input); err != nil {
		return nil, fmt.Errorf("this command is for Skerry's own use: %w", err)
	}
	// With the parent gone, a log line must not kill the child in mid-stop.
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	return ctx, nil
}
