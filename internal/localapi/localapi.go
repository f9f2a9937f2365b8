// Package localapi carries HTTP between Skerry's commands and its running
// processes, over Unix sockets that only root can open.
package localapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

// Listen opens a Unix socket for its owner only, replacing a stale one.
func Listen(path string) (net.Listener, error) {
	// The socket gets its name only once its mode is tight.
	temp := path + ".new"
	_ = os.Remove(temp)
	listener, err := net.Listen("unix", temp)
	if err != nil {
		return nil, err
	}
	if err = os.Chmod(temp, 0o600); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// Serve answers on the socket until the returned function is called.
func Serve(path string, handler http.Handler) (stop func(), err error) {
	listener, err := Listen(path)
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	return func() { server.Close() }, nil
}

// JSON returns a handler that replies with what answer returns.
func JSON[T any](answer func(context.Context) T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer(r.Context()))
	}
}

// Get decodes the reply to a GET of route into reply.
func Get(ctx context.Context, socket, route string, reply any) error {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://skerry"+route, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 4096))
		return fmt.Errorf("%s: %s", resp.Status, text)
	}
	return json.NewDecoder(resp.Body).Decode(reply)
}
