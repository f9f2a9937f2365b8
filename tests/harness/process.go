package harness

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry/internal/nshost"
)

// Process is a program that runs in a host until it is stopped, or the host is.
type Process struct {
	name    string
	cmd     *nshost.Cmd
	logFile string
	exited  chan struct{}
}

// Start starts a program in the background.
func (h *Host) Start(t testing.TB, name string, args ...string) *Process {
	t.Helper()
	// A file, unlike a pipe, can be inherited by children that live longer.
	log, err := os.CreateTemp(h.logDir, time.Now().Format("15:04:05.000-")+filepath.Base(name)+"-")
	Must(t, err)
	p := &Process{name: name, cmd: h.Command(context.Background(), name, args...), logFile: log.Name(), exited: make(chan struct{})}
	p.cmd.Env = append(p.cmd.Env, h.Env...)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	Must(t, p.cmd.Start())
	Must(t, log.Close())
	go func() {
		_ = p.cmd.Wait() // Wait reports the exit code
		close(p.exited)
	}()
	return p
}

// PID is the number by which the machine knows the process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Log returns all that the process has printed.
func (p *Process) Log(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile(p.logFile)
	Must(t, err)
	return string(text)
}

// WaitForLog waits until the process has printed text.
func (p *Process) WaitForLog(t testing.TB, text string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s to log %q", p.name, text), func() error {
		t.Helper()
		running, log := p.Running(), p.Log(t)
		switch {
		case strings.Contains(log, text):
			return nil
		case !running:
			t.Fatalf("%s ended (%v) before it logged %q", p.name, p.cmd.ProcessState, text)
		case strings.Contains(log, "\npanic: "):
			t.Fatalf("a child of %s panicked", p.name)
		}
		return fmt.Errorf("its log ends with: %s", lastLines(log, 2))
	})
}

// Signal sends the process a signal.
func (p *Process) Signal(t testing.TB, signal syscall.Signal) {
	t.Helper()
	Must(t, p.cmd.Process.Signal(signal))
}

// Wait returns the exit code, which is -1 if a signal ended the process.
func (p *Process) Wait(t testing.TB) int {
	t.Helper()
	return p.WaitUpTo(t, Patience)
}

// WaitUpTo is Wait for a process that does many things in turn.
func (p *Process) WaitUpTo(t testing.TB, limit time.Duration) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(limit):
		t.Fatalf("gave up waiting for %s to exit", p.name)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, which must end the process with code 0.
func (p *Process) Stop(t testing.TB) {
	t.Helper()
	p.Signal(t, syscall.SIGTERM)
	if code := p.Wait(t); code != 0 {
		t.Fatalf("%s ended with code %d after SIGTERM", p.name, code)
	}
}
