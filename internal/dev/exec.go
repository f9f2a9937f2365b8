package dev

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/term"
)

// Exec runs a command in a node, or a shell if there is none, on this process's
// standard streams. It returns the exit code as a shell would.
func (c *Cluster) Exec(node string, command []string) (code int, err error) {
	h, err := c.runningNode(node)
	if err != nil {
		return 0, err
	}
	if len(command) == 0 {
		command = []string{"sh", "-c", `exec "$(command -v bash || echo sh)"`}
	}
	cmd := h.Command(context.Background(), command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(cmd.Env, "TERM="+os.Getenv("TERM"))

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer close(signals)
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		for s := range signals {
			// A terminal has sent its interrupt to the command too.
			if s != syscall.SIGINT || !term.IsTerminal(int(os.Stdin.Fd())) {
				_ = cmd.Process.Signal(s) // it may just have ended
			}
		}
	}()
	err = cmd.Wait()
	exit, failed := errors.AsType[*exec.ExitError](err)
	if !failed {
		return 0, err
	}
	if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return exit.ExitCode(), nil
}
