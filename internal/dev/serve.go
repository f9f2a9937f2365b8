package dev

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"skerry/internal/log"
	"skerry/internal/supervise"
)

// ServeCommand is the subcommand of `skerry dev` that calls Serve.
const ServeCommand = "serve"

const serverStopped = "The server stopped"

// Serve runs inside the server's host, and does what a service manager would.
// It also carries connections to the API from a socket on the machine's
// loopback, which it inherits.
func Serve(ctx context.Context, serverFlags []string) error {
	socket := os.NewFile(3, "the API's socket")
	api, err := net.FileListener(socket)
	if err != nil {
		return fmt.Errorf("this command is for Skerry's own use: %w", err)
	}
	_ = socket.Close() // or the server would inherit it
	defer func() { _ = api.Close() }()
	go forward(ctx, api, apiAddress)

	backoff := supervise.Backoff{Min: time.Second, Max: 30 * time.Second}
	for {
		cmd := exec.CommandContext(ctx, program, append([]string{"server"}, serverFlags...)...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		began := time.Now()
		if err := cmd.Start(); err != nil {
			return err
		}
		_ = cmd.Wait() // ProcessState says how it went
		if ctx.Err() != nil || cmd.ProcessState.ExitCode() == supervise.ExitBadSettings {
			return nil // the server has said why
		}
		if time.Since(began) > time.Minute {
			backoff.Reset()
		}
		delay := backoff.Next()
		log.Warnf("%s (%s); starting it again in %s", serverStopped, cmd.ProcessState, delay.Round(time.Second))
		if !supervise.Sleep(ctx, delay) {
			return nil
		}
	}
}

// forward joins each connection to the target's current address.
func forward(ctx context.Context, l net.Listener, target func() (string, error)) {
	for {
		client, err := l.Accept()
		if err != nil { // out of files, or closed as the process ends
			if !supervise.Sleep(ctx, time.Second) {
				return
			}
			continue
		}
		go func() {
			defer func() { _ = client.Close() }()
			address, err := target()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", address)
			if err != nil {
				return
			}
			defer func() { _ = server.Close() }()
			done := make(chan struct{})
			go func() {
				pour(server, client)
				close(done)
			}()
			pour(client, server)
			<-done
		}()
	}
}

// pour copies one direction, and passes its end on.
func pour(to, from net.Conn) {
	if _, err := io.Copy(to, from); err != nil {
		_ = to.Close()
		return
	}
	_ = to.(*net.TCPConn).CloseWrite()
}
