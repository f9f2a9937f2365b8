package tunnel

import (
	"errors"
	"io"
	"net"
	"runtime"
	"testing"
)

// Whatever the other side sends before it hangs up, both ends finish.
func FuzzFrames(f *testing.F) {
	// These empty yamux's pool of timers, which may hold some of synctest's.
	runtime.GC()
	runtime.GC()
	const open, answer = "\x00\x01\x00\x01\x00\x00\x00\x02\x00\x00\x00\x00", "\x00\x00\x00\x02\x00\x00\x00\x02\x00\x00\x00\x04:80\n"
	for _, seed := range []string{open + answer, answer, "\x00\x02\x00\x01\x00\x00\x00\x00\x00\x00\x00\x07", open + "\x00\x00\x00\x00\x00\x00\x00\x02\xff\xff\xff\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, frames []byte) {
		peer := func(awaited int64) Conn {
			ours, theirs := net.Pipe()
			go func() {
				defer theirs.Close()
				_, _ = io.CopyN(io.Discard, theirs, awaited)
				go func() { _, _ = io.Copy(io.Discard, theirs) }()
				_, _ = theirs.Write(frames)
			}()
			return Conn{ours, ours}
		}
		dialer, err := NewDialer(peer(int64(len(open + answer))))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := dialer.Dial(t.Context(), ":80"); err != nil && len(err.Error()) > maxLine {
			t.Errorf("a refusal of %d bytes", len(err.Error()))
		}
		<-dialer.Done()
		if ServeWith(t.Context(), peer(0), func(string) (net.Conn, error) { return nil, errors.New("refused") }) == nil {
			t.Error("the tunnel ended with no cause")
		}
	})
}
