package download

import (
	"io"
	"net/http"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/semaphore"
)

// Unlike Content-Encoding, this leaves ranges counting the file's own bytes.
const (
	codingHeader = "Skerry-Coding"
	coding       = "zstd"
	window       = 1 << 20
)

// maxEncoders bounds the memory of downloads, for each takes some MiB.
const maxEncoders = 16

var encoders = semaphore.NewWeighted(maxEncoders)

// Serve answers a request for content, in ranges too, and compressed if Open
// asked for that and an encoder is free.
func Serve(w http.ResponseWriter, r *http.Request, content io.ReadSeeker) {
	w.Header().Set("Content-Type", "application/octet-stream")
	if r.Header.Get(codingHeader) == coding && encoders.TryAcquire(1) {
		defer encoders.Release(1)
		// The options are valid.
		encoder, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window), zstd.WithLowerEncoderMem(true))
		defer encoder.Close()
		w.Header().Set(codingHeader, coding)
		w = compressing{w, encoder}
	}
	http.ServeContent(w, r, "", time.Time{}, content)
}

type compressing struct {
	http.ResponseWriter
	encoder io.Writer
}

func (c compressing) WriteHeader(status int) {
	c.Header().Del("Content-Length")
	c.ResponseWriter.WriteHeader(status)
}

func (c compressing) Write(p []byte) (int, error) { return c.encoder.Write(p) }
