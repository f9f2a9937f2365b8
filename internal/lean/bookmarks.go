package lean

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

// quietFor lets a watch's first bookmark through, and then every fourth. The datastore
// keeps five minutes of history. A watch cache may keep less, and then the node lists again.
const quietFor = 210 * time.Second

// A watch in protobuf is a row of frames: a length, then an event whose first field is its type.
const (
	protobufWatch = runtime.ContentTypeProtobuf + ";stream=watch"
	lengthBytes   = 4
	bookmarkStart = "\x0a\x08BOOKMARK"
)

// thinner holds back the bookmarks that follow soon after another event.
type thinner struct {
	http.ResponseWriter
	sent    time.Time
	partial []byte // the start of a frame
	held    []byte // a bookmark, while it is the latest event
}

func (t *thinner) Unwrap() http.ResponseWriter { return t.ResponseWriter }

func (t *thinner) Write(data []byte) (int, error) {
	if h := t.Header(); h.Get("Content-Type") != protobufWatch || h.Get("Content-Encoding") != "" {
		return t.ResponseWriter.Write(data)
	}
	t.partial = append(t.partial, data...)
	for len(t.partial) >= lengthBytes {
		length := binary.BigEndian.Uint32(t.partial)
		if length > maxObjectBytes {
			t.partial = nil
			return 0, errors.New("a watch's event is too large")
		}
		size := lengthBytes + int(length)
		if len(t.partial) < size {
			break
		}
		frame := t.partial[:size]
		if t.partial = t.partial[size:]; len(t.partial) == 0 {
			t.partial = nil // or an idle watch would keep its last object
		}
		if bytes.HasPrefix(frame[lengthBytes:], []byte(bookmarkStart)) && time.Since(t.sent) < quietFor {
			t.held = frame
			continue
		}
		t.held, t.sent = nil, time.Now()
		if _, err := t.ResponseWriter.Write(frame); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// end tells the node from where to renew the watch.
func (t *thinner) end() {
	if t.held != nil {
		_, _ = t.ResponseWriter.Write(t.held) // or else it has an earlier place
	}
}
