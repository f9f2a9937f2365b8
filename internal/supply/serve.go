package supply

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"

	"skerry/internal/depot"
)

// Route is the start of the paths that Handler serves, on a server's port and on the peer port.
const Route = "/skerry/v1/images/"

const (
	offerRoute = Route + "offer" // ?name=
	blobRoute  = Route + "blob"  // ?name=&digest=&offset=

	// queueWait is how long a download waits for its turn before it is told to ask again.
	queueWait = 10 * time.Second
	// writeLimit takes the turn from a taker that has stopped reading.
	writeLimit = time.Minute
)

type handler struct {
	Supplier
	turns chan struct{}
}

// Handler serves a supplier to callers that have proved to belong to the
// cluster. It sends no more than uploads blobs at a time.
func Handler(s Supplier, uploads int) http.Handler { return handler{s, make(chan struct{}, uploads)} }

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, err := reference.ParseDockerRef(r.URL.Query().Get("name"))
	switch {
	case err != nil:
		err = ErrNotFound
	case r.URL.Path == offerRoute:
		var offer Offer
		if offer, err = h.Offer(r.Context(), name); err == nil {
			_ = json.NewEncoder(w).Encode(offer) // the caller sees the failure
		}
	case r.URL.Path == blobRoute:
		err = h.send(w, r, name)
	default:
		err = ErrNotFound
	}
	switch {
	case errors.Is(err, ErrNotFound):
		w.WriteHeader(http.StatusNotFound)
	case errors.Is(err, ErrBusy):
		w.WriteHeader(http.StatusTooManyRequests)
	case errors.Is(err, depot.ErrDamaged):
		w.WriteHeader(http.StatusGone)
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (h handler) send(w http.ResponseWriter, r *http.Request, name reference.Named) error {
	blob, digestErr := digest.Parse(r.URL.Query().Get("digest"))
	offset, offsetErr := strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64)
	if digestErr != nil || offsetErr != nil || offset < 0 {
		return ErrNotFound
	}
	select {
	case h.turns <- struct{}{}:
		defer func() { <-h.turns }()
	case <-time.After(queueWait):
		return ErrBusy
	case <-r.Context().Done():
		return ErrBusy
	}
	content, err := h.Open(r.Context(), name, blob, offset)
	if err != nil {
		return err
	}
	defer content.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = io.Copy(impatientWriter{w}, content) // the caller knows the size
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	return nil
}

type impatientWriter struct{ to http.ResponseWriter }

func (w impatientWriter) Write(p []byte) (int, error) {
	_ = http.NewResponseController(w.to).SetWriteDeadline(time.Now().Add(writeLimit)) // every server of ours supports it
	return w.to.Write(p)
}
