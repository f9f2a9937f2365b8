// Package depots serves a server's depot to its cluster, and keeps it in step
// with those of the other servers.
package depots

import (
	"net/http"
	"os"

	"github.com/opencontainers/go-digest"

	"skerry/internal/depot"
	"skerry/internal/download"
	"skerry/internal/wire"
	"skerry/server/internal/join"
)

// Routes serve a depot to members, less its manifests and charts, which may
// hold secrets: those are for servers.
func Routes(d depot.Depot) []join.Route {
	visible := func(w http.ResponseWriter, r *http.Request) (depot.Catalog, bool) {
		catalog, err := d.Catalog()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
		if join.NodeOf(r) != "" {
			catalog = append(catalog.Of(depot.Binary), catalog.Of(depot.Image)...)
		}
		return catalog, err == nil
	}
	return []join.Route{
		{Pattern: "GET " + wire.DepotRoute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			catalog, ok := visible(w, r)
			if !ok {
				return
			}
			text := catalog.Marshal()
			w.Header().Set("ETag", `"`+digest.FromBytes(text).Encoded()+`"`)
			if r.Header.Get("If-None-Match") == w.Header().Get("ETag") {
				w.WriteHeader(http.StatusNotModified)
				return
			}
			_, _ = w.Write(text) // the reader notices
		})},
		{Pattern: "GET " + wire.BlobRoute + "{digest}", Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			blob := digest.Digest(r.PathValue("digest"))
			catalog, ok := visible(w, r)
			if !ok {
				return
			}
			f, err := os.Open(d.Path(blob))
			if err == nil {
				defer f.Close()
			}
			if err != nil || !catalog.Needs(blob) {
				http.NotFound(w, r)
				return
			}
			download.Serve(w, r, f)
		})},
	}
}
