package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"
)

func serve(args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	listen := flags.String("listen", ":8080", "address to listen on")
	tlsDir := flags.String("tls", "", "serve HTTPS with tls.crt and tls.key from this folder")
	frontProxyCA := flags.String("front-proxy-ca", "", "serve an aggregated API to clients signed by this CA file")
	termFile := flags.String("term-file", "", "write this file as the last step of a graceful stop")
	termDelay := flags.Duration("term-delay", 0, "how long a graceful stop takes")
	if err := flags.Parse(args); err != nil {
		return err
	}

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, os.Interrupt)

	mux := routes()
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	if *tlsDir != "" {
		if listener, err = serveExtensions(listener, mux, *tlsDir, *frontProxyCA); err != nil {
			return err
		}
	}
	fmt.Println("listening on", *listen)
	failed := make(chan error, 1)
	go func() { failed <- http.Serve(listener, mux) }()

	select {
	case err := <-failed:
		return err
	case <-stop:
	}
	fmt.Println("stopping")
	time.Sleep(*termDelay)
	if *termFile == "" {
		return nil
	}
	return os.WriteFile(*termFile, []byte("stopped gracefully\n"), 0o644)
}

// extraRoutes are those that other files add.
var extraRoutes = map[string]http.HandlerFunc{}

func routes() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, handler := range extraRoutes {
		mux.Handle(pattern, handler)
	}
	started := time.Now()
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, r *http.Request) {
		hostname, _ := os.Hostname()
		client, _, _ := net.SplitHostPort(r.RemoteAddr)
		reply(w, object{"version": os.Getenv("WORKLOAD_VERSION"), "hostname": hostname, "client": client, "started": started})
	})

	// A probe of any name passes until /probe/NAME/fail, and again after /probe/NAME/pass.
	var failing sync.Map
	mux.HandleFunc("/probe/{name}", func(w http.ResponseWriter, r *http.Request) {
		if _, fails := failing.Load(r.PathValue("name")); fails {
			http.Error(w, "told to fail", http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("/probe/{name}/fail", func(_ http.ResponseWriter, r *http.Request) { failing.Store(r.PathValue("name"), true) })
	mux.HandleFunc("/probe/{name}/pass", func(_ http.ResponseWriter, r *http.Request) { failing.Delete(r.PathValue("name")) })

	// The stream has a zero seed, so that a test can tell what should arrive.
	mux.HandleFunc("/bytes/{count}", func(w http.ResponseWriter, r *http.Request) {
		count, err := strconv.ParseInt(r.PathValue("count"), 10, 64)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_, _ = io.CopyN(w, rand.NewChaCha8([32]byte{}), count)
	})
	return mux
}

type object = map[string]any

func reply(w http.ResponseWriter, body object) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body)
}
