package ingress

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"skerry/internal/supervise"
)

// maxForwarded bounds the connections on one port. It also ends the loop
// between two nodes that each take the other for the one that serves.
const maxForwarded = 2048

// forwarder passes connections, unread, to the nodes that serve the ingress.
type forwarder struct {
	listeners map[uint16]net.Listener
	targets   atomic.Pointer[[]netip.Addr]
}

func (f *forwarder) update(bind netip.Addr, ports []Port, targets []netip.Addr) error {
	f.targets.Store(&targets)
	for number, listener := range f.listeners {
		if !slices.ContainsFunc(ports, func(p Port) bool { return p.Number == number }) {
			listener.Close()
			delete(f.listeners, number)
		}
	}
	if f.listeners == nil {
		f.listeners = map[uint16]net.Listener{}
	}
	var errs []error
	for _, port := range ports {
		if f.listeners[port.Number] != nil {
			continue
		}
		listener, err := net.Listen("tcp", netip.AddrPortFrom(bind, port.Number).String())
		if err != nil {
			errs = append(errs, portProblem(err))
			continue
		}
		f.listeners[port.Number] = netutil.LimitListener(listener, maxForwarded)
		go f.serve(f.listeners[port.Number], port.Number)
	}
	return errors.Join(errs...)
}

func (f *forwarder) serve(listener net.Listener, port uint16) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of files, for now
			continue
		}
		go f.pass(conn, port)
	}
}

func (f *forwarder) pass(client net.Conn, port uint16) {
	defer client.Close()
	var attempts []func(context.Context) (net.Conn, error)
	for _, ip := range *f.targets.Load() {
		attempts = append(attempts, func(ctx context.Context) (net.Conn, error) {
			return (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", netip.AddrPortFrom(ip, port).String())
		})
	}
	server, err := supervise.Race(context.Background(), 100*time.Millisecond, attempts)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		// A client may stop sending, and still await its answer.
		_, _ = io.Copy(server, client)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, server)
}
