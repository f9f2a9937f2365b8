package proxy

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"skerry/netplugin/ingress"
)

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path, ok := normalize(r.URL)
	if !ok {
		fail(w, r, http.StatusBadRequest)
		return
	}
	route := s.find(r, path)
	switch {
	case route == nil:
		fail(w, r, http.StatusNotFound)
		return
	case route.Status != 0:
		fail(w, r, route.Status)
		return
	case route.Redirect.Status != 0:
		s.redirect(w, r, route)
		return
	}
	switch backend := pick(route.Backends); {
	case backend == nil || backend.Service == "":
		fail(w, r, http.StatusInternalServerError)
	case len(s.endpoints[backend.Service]) == 0:
		fail(w, r, http.StatusServiceUnavailable)
	default:
		s.pass(w, r, route, backend)
	}
}

func fail(w http.ResponseWriter, r *http.Request, status int) {
	if status == http.StatusInternalServerError && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		status = http.StatusServiceUnavailable // which gRPC's clients take for UNAVAILABLE
	}
	http.Error(w, http.StatusText(status), status)
}

func pick(backends []ingress.Backend) *ingress.Backend {
	var total int64
	for _, b := range backends {
		total += int64(b.Weight)
	}
	if total <= 0 {
		return nil
	}
	lot := rand.N(total)
	return &backends[slices.IndexFunc(backends, func(b ingress.Backend) bool {
		lot -= int64(b.Weight)
		return lot < 0
	})]
}

var usualPorts = map[string]uint16{"http": 80, "https": 443}

func (s *site) scheme() string {
	if s.TLS {
		return "https"
	}
	return "http"
}

func (s *site) redirect(w http.ResponseWriter, r *http.Request, route *route) {
	target, to := route.Redirect, *r.URL
	to.Scheme = cmp.Or(target.Scheme, s.scheme())
	port := cmp.Or(target.Port, usualPorts[target.Scheme], s.Number)
	to.Host = net.JoinHostPort(cmp.Or(target.Host, hostOf(r)), strconv.Itoa(int(port)))
	if port == usualPorts[to.Scheme] {
		to.Host = to.Host[:strings.LastIndexByte(to.Host, ':')]
	}
	replacePath(&to, target, route.Path)
	w.Header().Set("Location", to.String())
	change(w.Header(), route.Response)
	w.WriteHeader(target.Status)
}

func (s *site) pass(w http.ResponseWriter, r *http.Request, route *route, backend *ingress.Backend) {
	// The two limits differ only where there are retries.
	for _, limit := range []time.Duration{route.Timeout, route.BackendTimeout} {
		if limit > 0 {
			ctx, cancel := context.WithTimeout(r.Context(), limit)
			defer cancel()
			r = r.WithContext(ctx)
		}
	}
	(&httputil.ReverseProxy{
		Transport: attempts{s.upstream, s.endpoints[backend.Service], backend.H2C}, BufferPool: &s.upstream.buffers, ErrorLog: s.upstream.quiet,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.RawQuery = p.In.URL.RawQuery // with what Go cannot parse
			s.setForwarded(p.In, p.Out.Header)
			for _, filters := range []*ingress.Filters{&route.Filters, &backend.Filters} {
				change(p.Out.Header, filters.Request)
				p.Out.Host = cmp.Or(filters.Rewrite.Host, p.Out.Host)
				replacePath(p.Out.URL, filters.Rewrite, route.Path)
			}
		},
		ModifyResponse: func(answer *http.Response) error {
			change(answer.Header, backend.Response)
			change(answer.Header, route.Response)
			if _, typed := answer.Header["Content-Type"]; !typed {
				w.Header()["Content-Type"] = nil // or it would be guessed
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, _ error) {
			if errors.Is(r.Context().Err(), context.DeadlineExceeded) {
				fail(w, r, http.StatusGatewayTimeout)
			} else {
				fail(w, r, http.StatusBadGateway)
			}
		},
	}).ServeHTTP(w, r)
}

func change(header http.Header, changes ingress.Headers) {
	for name, value := range changes.Set {
		header.Set(name, value)
	}
	for name, value := range changes.Add {
		header.Add(name, value)
	}
	for _, name := range changes.Remove {
		header.Del(name)
	}
}

// isForwarded also knows the spellings with underscores, which CGI and its heirs take for the same.
func isForwarded(name string) bool {
	if name[0] != 'X' {
		return name == "Forwarded"
	}
	name = strings.ToLower(strings.ReplaceAll(name, "_", "-"))
	return strings.HasPrefix(name, "x-forwarded-") || name == "x-real-ip"
}

// setForwarded tells the backend who called, and believes only a trusted proxy's word on that.
func (s *site) setForwarded(in *http.Request, out http.Header) {
	peer, _ := netip.ParseAddrPort(in.RemoteAddr)
	client := peer.Addr().Unmap().WithZone("")
	trusted := slices.ContainsFunc(s.trusted, func(proxies netip.Prefix) bool { return proxies.Contains(client) })
	for name, values := range in.Header {
		if !isForwarded(name) {
			continue
		}
		if delete(out, name); trusted {
			out[name] = values
		}
	}
	// Our own port would contradict the scheme that a proxy reports.
	port := strconv.Itoa(int(cmp.Or(usualPorts[out.Get("X-Forwarded-Proto")], s.Number)))
	out["X-Forwarded-For"] = []string{strings.Join(append(slices.Clip(out["X-Forwarded-For"]), client.String()), ", ")}
	for _, field := range [][2]string{{"X-Forwarded-Host", in.Host}, {"X-Forwarded-Proto", s.scheme()}, {"X-Forwarded-Port", port}, {"X-Real-Ip", client.String()}} {
		if out[field[0]] == nil {
			out[field[0]] = []string{field[1]}
		}
	}
}
