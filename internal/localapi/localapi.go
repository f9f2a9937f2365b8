// Package localapi carries HTTP between Skerry's commands and its running
// processes, over Unix sockets that only root can open.
package localapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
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

// Handle returns a handler that gives answer the request's JSON, if there is
// any, and replies with its result.
func Handle[In, Out any](answer func(context.Context, In) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in In
		if err := json.NewDecoder(io.LimitReader(r.Body, 1<<20)).Decode(&in); err != nil && !errors.Is(err, io.EOF) {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		out, err := answer(r.Context(), in)
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(out)
	}
}

// Report is Handle for an answer that takes nothing and cannot fail.
func Report[Out any](answer func(context.Context) Out) http.HandlerFunc {
	return Handle(func(ctx context.Context, _ struct{}) (Out, error) { return answer(ctx), nil })
}

// Do is Handle for an action that takes nothing and answers nothing.
func Do(action func()) http.HandlerFunc {
	return Report(func(context.Context) struct{} {
		action()
		return struct{}{}
	})
}

// Get decodes the reply to a GET of route into reply.
func Get(ctx context.Context, socket, route string, reply any) error {
	return Call(ctx, socket, http.MethodGet, route, struct{}{}, reply)
}

// Call sends request to a route that Handle serves, and decodes the reply.
func Call(ctx context.Context, socket, method, route string, request, reply any) error {
	return Exchange(ctx, &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}, method, route, request, reply)
}

// Exchange is Call by a transport that knows where to go.
func Exchange(ctx context.Context, via http.RoundTripper, method, route string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://skerry"+route, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := (&http.Client{Transport: via}).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 4096))
		return errors.New(string(bytes.TrimSpace(text)))
	}
	return json.NewDecoder(resp.Body).Decode(reply)
}
