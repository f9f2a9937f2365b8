package dev

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"skerry/internal/supervise"
)

const (
	dialTimeout = 10 * time.Second
	// A UDP client is forgotten when it has sent nothing for this long.
	udpIdle       = 2 * time.Minute
	maxUDPClients = 1024
	maxDatagram   = 64 << 10
)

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
			server, err := net.DialTimeout("tcp", address, dialTimeout)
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

// forwardUDP gives each client a socket of its own to the target, by which
// replies find their way back. It returns when front is closed.
func forwardUDP(front net.PacketConn, target string) {
	var mu sync.Mutex // guards backs
	backs := map[string]net.Conn{}
	answer := func(back net.Conn, client net.Addr) {
		for buffer := make([]byte, maxDatagram); ; {
			n, err := back.Read(buffer)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			} else if err == nil { // other errors are news of one lost datagram
				_, _ = front.WriteTo(buffer[:n], client)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		delete(backs, client.String())
		_ = back.Close()
	}
	for buffer := make([]byte, maxDatagram); ; {
		n, client, err := front.ReadFrom(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		mu.Lock()
		back := backs[client.String()]
		if back == nil && len(backs) < maxUDPClients {
			if back, err = net.Dial("udp", target); err == nil {
				backs[client.String()] = back
				go answer(back, client)
			}
		}
		if back != nil {
			_ = back.SetReadDeadline(time.Now().Add(udpIdle))
			_, _ = back.Write(buffer[:n])
		}
		mu.Unlock()
	}
}
