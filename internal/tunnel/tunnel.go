// Package tunnel lets a server dial through a connection that a node opened.
// yamux multiplexes it, and gives each stream its own window, so that a slow
// reader stalls no other.
package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// Only the node pings. Each side gives up when nothing at all has arrived
	// for deadAfter, so a ping that is stuck behind bulk data does no harm.
	pingEvery = 8 * time.Second
	deadAfter = 20 * time.Second

	dialTimeout = 10 * time.Second
	maxLine     = 512
)

// Conn is a connection whose first bytes may already have been read into Reader.
type Conn struct {
	net.Conn
	Reader io.Reader
}

func (c Conn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(deadAfter)); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

// Upgrade takes over a request's connection, and tells the caller so.
func Upgrade(w http.ResponseWriter) (Conn, error) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return Conn{}, err
	}
	// A hijacked connection has no way left to report an error, so its next use finds it.
	_ = conn.SetDeadline(time.Time{})
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: skerry\r\n\r\n")
	return Conn{Conn: conn, Reader: buffered}, nil
}

func config() *yamux.Config {
	c := yamux.DefaultConfig()
	c.EnableKeepAlive = false
	c.ConnectionWriteTimeout = 2 * time.Minute
	c.StreamCloseTimeout = time.Minute
	c.LogOutput = io.Discard
	return c
}

// Dialer is the server's end.
type Dialer struct{ session *yamux.Session }

// NewDialer takes over conn.
func NewDialer(conn Conn) (*Dialer, error) {
	c := config()
	c.AcceptBacklog = 64 // the node opens no streams; this bounds those awaiting its answer
	session, err := yamux.Server(conn, c)
	if err != nil {
		return nil, err
	}
	go func() {
		// A node that does open one would make us buffer its data.
		_, _ = session.Accept()
		session.Close()
	}()
	return &Dialer{session}, nil
}

// Done is closed when the tunnel has ended.
func (d *Dialer) Done() <-chan struct{} { return d.session.CloseChan() }

// Close ends the tunnel and its streams.
func (d *Dialer) Close() error { return d.session.Close() }

// Dial has the node connect to a host:port. An empty host is the node itself.
func (d *Dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	stream, err := d.session.Open()
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })
	var refusal string
	if err = writeLine(stream, address); err == nil {
		refusal, err = readLine(stream)
	}
	switch {
	case !stop():
		err = ctx.Err()
	case err == nil && refusal != "":
		err = errors.New(refusal)
	}
	if err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

// Serve is the node's end. It connects the server's streams until the tunnel
// or ctx ends. self is the host that stands for the node.
func Serve(ctx context.Context, conn Conn, self string) error {
	return ServeWith(ctx, conn, func(address string) (net.Conn, error) {
		if port, ok := strings.CutPrefix(address, ":"); ok {
			address = net.JoinHostPort(self, port)
		}
		return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	})
}

// ServeWith is Serve for one that has its own way to each address.
func ServeWith(ctx context.Context, conn Conn, dial func(address string) (net.Conn, error)) error {
	session, err := yamux.Client(conn, config())
	if err != nil {
		return err
	}
	defer session.Close()
	defer context.AfterFunc(ctx, func() { session.Close() })()
	go func() {
		for {
			select {
			case <-time.After(pingEvery):
				_, _ = session.Ping() // the read deadline judges the outcome
			case <-session.CloseChan():
				return
			}
		}
	}()
	for {
		stream, err := session.Accept()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("nothing arrived for %s", deadAfter)
		}
		if err != nil {
			return err
		}
		go connect(stream, dial)
	}
}

func connect(stream net.Conn, dial func(string) (net.Conn, error)) {
	defer stream.Close()
	address, err := readLine(stream)
	if err != nil {
		return
	}
	target, err := dial(address)
	if err != nil {
		_ = writeLine(stream, err.Error())
		return
	}
	defer target.Close()
	if writeLine(stream, "") == nil {
		Splice(stream, target)
	}
}

// Splice copies both ways until either side ends. The caller closes both.
func Splice(a, b io.ReadWriter) {
	done := make(chan struct{}, 2)
	pass := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(to, from) // either way, this is the end
		done <- struct{}{}
	}
	go pass(a, b)
	go pass(b, a)
	<-done
}

func writeLine(w io.Writer, line string) error {
	line = strings.ReplaceAll(line, "\n", " ")
	_, err := io.WriteString(w, line[:min(len(line), maxLine)]+"\n")
	return err
}

// readLine reads no byte past the line's end.
func readLine(r io.Reader) (string, error) {
	var line []byte
	for next := make([]byte, 1); len(line) <= maxLine; line = append(line, next[0]) {
		if _, err := io.ReadFull(r, next); err != nil {
			return "", err
		}
		if next[0] == '\n' {
			return string(line), nil
		}
	}
	return "", errors.New("the tunnel's peer sent an overlong line")
}
