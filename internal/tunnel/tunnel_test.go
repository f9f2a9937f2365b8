package tunnel

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func open(t *testing.T) (*Dialer, <-chan error) {
	t.Helper()
	a, b := net.Pipe()
	served := make(chan error, 1)
	go func() { served <- Serve(t.Context(), Conn{a, a}, "127.0.0.1") }()
	dialer, err := NewDialer(Conn{b, b})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dialer.Close() })
	return dialer, served
}

func TestAStalledStreamHoldsUpNoOther(t *testing.T) {
	const size = 8 << 20
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = conn.Write(make([]byte, size))
			}()
		}
	}()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	dialer, _ := open(t)
	if _, err := dialer.Dial(t.Context(), ":"+port); err != nil { // never read
		t.Fatal(err)
	}
	conn, err := dialer.Dial(t.Context(), ":"+port)
	if err != nil {
		t.Fatal(err)
	}
	if n, err := io.Copy(io.Discard, conn); n != size || err != nil {
		t.Errorf("read %d bytes: %v", n, err)
	}

	listener.Close()
	if _, err := dialer.Dial(t.Context(), ":"+port); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("dialling a closed port gave %v", err)
	}
}

func TestAnIdleTunnelLivesAndASilentOneEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, served := open(t)
		select {
		case err := <-served:
			t.Fatalf("an idle tunnel ended: %v", err)
		case <-time.After(time.Hour):
		}

		ours, silent := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, silent) }()
		began := time.Now()
		if err := Serve(t.Context(), Conn{ours, ours}, ""); err == nil || time.Since(began) > 30*time.Second {
			t.Errorf("after %s: %v", time.Since(began), err)
		}
	})
}

func FuzzReadLine(f *testing.F) {
	f.Add([]byte("10.0.0.1:80\nrest"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		if line, err := readLine(r); err == nil && (len(line) > maxLine || r.Len() != len(data)-len(line)-1) {
			t.Errorf("read %q and left %d bytes", line, r.Len())
		}
	})
}
