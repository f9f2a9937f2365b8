// Package download reads a file over HTTP, and goes on where it was when the link drops.
package download

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"time"

	"github.com/klauspost/compress/zstd"

	"skerry/internal/supervise"
)

const (
	// stallTimeout is how long a connection may bring nothing.
	stallTimeout = time.Minute
	// maxFruitless is how many attempts in a row may bring nothing.
	maxFruitless = 8
)

// ErrInterrupted means that the other side stayed out of reach.
var ErrInterrupted = errors.New("the download was interrupted")

// File is a download. It does not notice a file that changes meanwhile, so check its digest.
type File struct {
	// Size is -1 if the server does not tell.
	Size int64

	ctx      context.Context
	client   *http.Client
	url      string
	compress bool

	offset int64
	body   io.Reader
	stall  *time.Timer
	hangUp func()
}

// Open fails at once if the first request does, with fs.ErrNotExist for a
// missing file. With compress, a server that uses Serve sends fewer bytes.
func Open(ctx context.Context, client *http.Client, url string, compress bool) (*File, error) {
	f := &File{ctx: ctx, client: client, url: url, compress: compress}
	if err := f.connect(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) connect() error {
	ctx, cancel := context.WithCancel(f.ctx)
	f.stall, f.hangUp = time.AfterFunc(stallTimeout, cancel), cancel
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, f.url, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept-Encoding", "identity") // or offsets would mean nothing
	if f.offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", f.offset))
	}
	if f.compress {
		req.Header.Set(codingHeader, coding)
	}
	resp, err := f.client.Do(req)
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return err
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInterrupted, err)
	}
	f.body, f.hangUp = resp.Body, func() { cancel(); resp.Body.Close() }
	switch status := resp.StatusCode; {
	case status == http.StatusNotFound:
		return fmt.Errorf("%s: %w", req.URL.Redacted(), fs.ErrNotExist)
	case status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return fmt.Errorf("%w: %s answers %s", ErrInterrupted, req.URL.Redacted(), resp.Status)
	case status != http.StatusOK && status != http.StatusPartialContent:
		return fmt.Errorf("%s answers %s", req.URL.Redacted(), resp.Status)
	}
	if resp.Header.Get(codingHeader) == coding {
		plain, err := zstd.NewReader(resp.Body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
		if err != nil {
			return err
		}
		f.body = plain
	}
	if resp.StatusCode == http.StatusPartialContent {
		return nil
	}
	f.Size = resp.ContentLength
	// A server that knows no ranges starts again.
	for left := f.offset; left > 0; f.stall.Reset(stallTimeout) {
		skipped, err := io.CopyN(io.Discard, f.body, min(left, 32<<10))
		if left -= skipped; err != nil {
			return fmt.Errorf("%w: %w", ErrInterrupted, err)
		}
	}
	return nil
}

func (f *File) Read(p []byte) (int, error) {
	backoff := supervise.Backoff{Min: 200 * time.Millisecond, Max: 30 * time.Second}
	for fruitless := 0; ; fruitless++ {
		n, err := f.read(p)
		if err == nil || err == io.EOF {
			return n, err
		}
		f.Close()
		if n > 0 {
			return n, nil
		}
		if !errors.Is(err, ErrInterrupted) || fruitless == maxFruitless || !supervise.Sleep(f.ctx, backoff.Next()) {
			return 0, err
		}
	}
}

func (f *File) read(p []byte) (int, error) {
	if f.body == nil {
		if err := f.connect(); err != nil {
			return 0, err
		}
	}
	f.stall.Reset(stallTimeout)
	defer f.stall.Stop() // a slow reader is no fault of the link's
	n, err := f.body.Read(p)
	if f.offset += int64(n); err != nil && err != io.EOF {
		err = fmt.Errorf("%w: %w", ErrInterrupted, err)
	}
	return n, err
}

// Close ends the connection.
func (f *File) Close() error {
	f.stall.Stop()
	f.hangUp()
	f.body = nil
	return nil
}
