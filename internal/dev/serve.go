package dev

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"skerry/internal/paths"
	"skerry/internal/supervise"
)

// ServeCommand is the subcommand of `skerry dev` that calls Serve.
const ServeCommand = "serve"

const (
	nodeStopped = "Skerry exited"
	// firstSocket is the descriptor of the first socket that Serve inherits.
	firstSocket = 3
)

var errNotForUsers = errors.New("this command is for Skerry's own use")

// Serve runs inside a host. On a node it does what a service manager would. It
// also carries connections from sockets of the machine, which it inherits.
func Serve(ctx context.Context, args []string) error {
	if len(args) == 0 || os.Args[0] != program {
		return errNotForUsers
	}
	switch args[0] {
	case portsName:
		return servePorts(ctx, args[1:])
	case "server":
		api, err := inherit(firstSocket, net.FileListener)
		if err != nil {
			return err
		}
		defer func() { _ = api.Close() }()
		go forward(ctx, api, func() (string, error) { return apiAddress(paths.Kubeconfig) })
	}

	output, log, err := os.Pipe()
	if err != nil {
		return err
	}
	logged := make(chan struct{})
	go func() {
		keepLog(logPath, output)
		close(logged)
	}()
	err = keepRunning(ctx, args, log)
	// Children that Skerry left behind may hold the pipe open.
	err = errors.Join(err, log.Close(), output.SetReadDeadline(time.Now().Add(time.Second)))
	<-logged
	return err
}

func inherit[T any](descriptor int, open func(*os.File) (T, error)) (T, error) {
	file := os.NewFile(uintptr(descriptor), "socket")
	defer func() { _ = file.Close() }() // or children would inherit it
	socket, err := open(file)
	if err != nil {
		err = fmt.Errorf("%w: %w", errNotForUsers, err)
	}
	return socket, err
}

func keepRunning(ctx context.Context, args []string, log *os.File) error {
	backoff := supervise.Backoff{Min: time.Second, Max: 30 * time.Second}
	for {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Stdout, cmd.Stderr = log, log
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		began := time.Now()
		if err := cmd.Start(); err != nil {
			return err
		}
		_ = cmd.Wait() // ProcessState says how it went
		if ctx.Err() != nil || cmd.ProcessState.ExitCode() == supervise.ExitBadSettings {
			return nil // Skerry has said why
		}
		if time.Since(began) > time.Minute {
			backoff.Reset()
		}
		delay := backoff.Next()
		_, _ = fmt.Fprintf(log, "%s (%s); starting it again in %s\n", nodeStopped, cmd.ProcessState, delay.Round(time.Second))
		if !supervise.Sleep(ctx, delay) {
			return nil
		}
	}
}
