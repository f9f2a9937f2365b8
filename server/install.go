package server

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"skerry/internal/certs"
	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/release"
	"skerry/internal/token"
	"skerry/internal/wire"
	"skerry/scripts"
	"skerry/server/internal/join"
	"skerry/server/internal/pki"
)

// ownProgram is the running binary, even once an upgrade has replaced its file.
const ownProgram = "/proc/self/exe"

// installRoutes serve the installer, and the binaries as a release folder. Those
// are no secret, but strangers must not use up a metered link.
func (c *control) installRoutes() []join.Route {
	held := heldBinaries{depot.Depot(c.DataDir.Depot()), sync.OnceValues(func() (release.Binary, error) { return release.Inspect(ownProgram) })}
	return []join.Route{
		{Pattern: "GET " + token.InstallerPath, For: join.Anyone, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			_, _ = io.WriteString(w, scripts.Install)
		})},
		{Pattern: "GET " + token.ReleasePath + "{file}", For: join.TokenHolders, Handler: held},
	}
}

// heldBinaries is a release folder made of the running binary and the depot.
type heldBinaries struct {
	depot depot.Depot
	own   func() (release.Binary, error)
}

func (h heldBinaries) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	own, err := h.own()
	if err != nil {
		http.Error(w, "the server cannot read its own binary", http.StatusInternalServerError)
		return
	}
	catalog, err := h.depot.Catalog()
	if err != nil {
		log.Debugf("Serving only this server's own binary: %v", err)
	}
	for _, b := range offeredBinaries(own, catalog.Binaries()) {
		switch name, path := release.FileName(b.Arch), h.depot.Path(b.Digest); r.PathValue("file") {
		case release.SumsFile:
			fmt.Fprintf(w, "%s  %s\n", b.Digest.Encoded(), name)
		case name:
			if b == own {
				path = ownProgram
			}
			serveBinary(w, r, path)
			return
		}
	}
	if r.PathValue("file") != release.SumsFile {
		http.NotFound(w, r)
	}
}

func serveBinary(w http.ResponseWriter, r *http.Request, path string) {
	f, err := os.Open(path)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	defer f.Close()
	http.ServeContent(w, r, "", time.Time{}, f)
}

// offeredBinaries picks one for each architecture: the newest that is not newer
// than the server, which could not serve such a node.
func offeredBinaries(own release.Binary, held []release.Binary) []release.Binary {
	offered := []release.Binary{own}
	for _, b := range held {
		switch i := slices.IndexFunc(offered, func(o release.Binary) bool { return o.Arch == b.Arch }); {
		case release.Older(own.Version, b.Version):
		case i < 0:
			offered = append(offered, b)
		case i > 0 && (b.Version == own.Version || release.Older(offered[i].Version, b.Version)):
			offered[i] = b
		}
	}
	return offered
}

// entrance pins this server's key, which outlasts renewals of its certificate.
// An address of the user's may lead to any server, so then it pins them all.
func (c *control) entrance(ctx context.Context, e token.Entrance) (token.Entrance, error) {
	own, err := c.tls().Pair(servingAPIServer).Load()
	if err != nil {
		return e, err
	}
	pins := []string{curlPin(own.Leaf)}
	switch addresses := c.addresses(); {
	case e.URL != "":
		for _, other := range c.servers.Others() {
			if pin := c.pinAt(ctx, other.Addresses); pin != "" {
				pins = append(pins, pin)
			} else {
				log.Warnf("A join line lacks the key of server %s, which is not in reach", other.Name)
			}
		}
	case len(addresses) == 0:
		return e, health.Problemf("connect it to a network, or name its address with --server", "this server has no address that another machine can reach")
	default:
		e.URL = "https://" + addresses[0]
	}
	e.Pins = strings.Join(pins, ";")
	return e, nil
}

// pinAt returns the pin of the first address that proves to be a server of this cluster.
func (c *control) pinAt(ctx context.Context, addresses []string) string {
	dialer := tls.Dialer{
		NetDialer: &net.Dialer{Timeout: 3 * time.Second},
		Config:    &tls.Config{RootCAs: certs.Pool(c.authority.Trusted(pki.ServerCA)...), ServerName: wire.ServerName},
	}
	for _, address := range addresses {
		if conn, err := dialer.DialContext(ctx, "tcp", address); err == nil {
			defer conn.Close()
			return curlPin(conn.(*tls.Conn).ConnectionState().PeerCertificates[0])
		}
	}
	return ""
}

func curlPin(c *x509.Certificate) string {
	sum := sha256.Sum256(c.RawSubjectPublicKeyInfo)
	return "sha256//" + base64.StdEncoding.EncodeToString(sum[:])
}
