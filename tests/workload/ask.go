package main

import (
	"context"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

// ask prints a line for each URL: an HTTP status, the reply in hex to
// tcp://ADDRESS/HEX or udp://ADDRESS/HEX, "refused" for a connection that
// gives neither, or "unreachable".
func ask(args []string) error {
	// What is under test is whom a listener trusts, not its certificate.
	c := caller{tls: &tls.Config{InsecureSkipVerify: true}, header: http.Header{"Skerry-Protocol": {"1"}}}
	if pair, err := tls.LoadX509KeyPair(args[0]+"/client.crt", args[0]+"/client.key"); err == nil {
		c.tls.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	if token, err := os.ReadFile(args[0] + "/token"); err == nil {
		c.header.Set("Authorization", "Bearer "+string(token))
	}
	outcomes := make([]string, len(args)-1)
	var calls sync.WaitGroup
	for i, text := range args[1:] {
		target, err := url.Parse(text)
		if err != nil {
			return err
		}
		calls.Go(func() { outcomes[i] = c.call(target) })
	}
	calls.Wait()
	fmt.Println(strings.Join(outcomes, "\n"))
	return nil
}

type caller struct {
	tls    *tls.Config
	header http.Header
}

func (c caller) call(target *url.URL) string {
	network, address, patience := "tcp", target.Host, 10*time.Second
	switch target.Scheme {
	case "udp":
		network, patience = "udp", time.Second
	case "unix":
		network, address = "unix", target.Path
	}
	conn, err := net.DialTimeout(network, address, time.Second)
	if err != nil {
		return "unreachable"
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if strings.HasPrefix(target.Scheme, "http") {
		transport := http.Transport{TLSClientConfig: c.tls, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
		if resp, err := transport.RoundTrip(&http.Request{URL: target, Header: c.header}); err == nil {
			return strconv.Itoa(resp.StatusCode)
		}
		return "refused"
	}
	message, _ := hex.DecodeString(strings.TrimPrefix(target.Path, "/")) // a socket's path sends nothing
	_, _ = conn.Write(message)
	reply := make([]byte, 4096)
	if n, _ := conn.Read(reply); n > 0 {
		return hex.EncodeToString(reply[:n])
	}
	return "refused"
}
