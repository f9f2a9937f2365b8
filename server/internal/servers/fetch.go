package servers

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/internal/token"
	"skerry/internal/version"
	"skerry/internal/wire"
)

// FetchOffer asks a running server. An error that waiting cannot cure is marked as bad settings.
func FetchOffer(ctx context.Context, server, name string, with token.Token) (offer Offer, err error) {
	// This sends nothing secret, because it cannot know who answers.
	ca, err := ask(ctx, &tls.Config{InsecureSkipVerify: true}, server, wire.CARoute+"?pin="+with.CAHash, "")
	if err != nil {
		return offer, err
	}
	pin, root, err := token.PinCA(ca)
	if err != nil || with.CAHash != "" && pin != with.CAHash {
		return offer, supervise.BadSettings(health.Problemf("check that --server and the token are of the same cluster; the token was not sent",
			"the CA of %s is not the one that the token pins", server))
	}
	text, err := ask(ctx, &tls.Config{RootCAs: certs.Pool(root), ServerName: wire.ServerName}, server, wire.ServerRoute+"?name="+url.QueryEscape(name), with.Secret)
	if err != nil {
		return offer, err
	}
	return offer, json.Unmarshal(text, &offer)
}

func ask(ctx context.Context, secure *tls.Config, server, path, password string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+server+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set(wire.ProtocolHeader, wire.Protocol)
	req.Header.Set(wire.KubernetesHeader, version.Get().Kubernetes)
	if password != "" {
		req.SetBasicAuth(token.ServerUser, password)
	}
	client := http.Client{
		Timeout: 15 * time.Second, Transport: &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if op := new(net.OpError); errors.As(err, &op) {
		err = op.Err // the same text each time, so that it is logged once
	}
	if err != nil {
		return nil, health.Problemf("check that it runs, and that the way to its port is open; this server keeps trying", "cannot reach the server at %s: %w", server, err)
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, wire.MaxMessageBytes))
	var refusal wire.Refusal
	switch ours := resp.Header.Get(wire.ProtocolHeader) != ""; {
	case !ours && resp.StatusCode < http.StatusInternalServerError:
		return nil, supervise.BadSettings(health.Problemf("correct --server", "%s is not a Skerry server", server))
	case err != nil || resp.StatusCode == http.StatusOK:
		return answer, err
	case json.Unmarshal(answer, &refusal) != nil || refusal.Reason == "":
		return nil, fmt.Errorf("%s answers %s", server, resp.Status)
	case refusal.Reason == wire.Busy:
		return nil, health.Passing(&refusal)
	}
	return nil, supervise.BadSettings(&refusal)
}
