package main

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

const serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount/"

func get(args []string) error {
	return fetch(os.Stdout, args[0], nil, nil)
}

func download(args []string) error {
	var size counter
	sum := sha256.New()
	if err := fetch(io.MultiWriter(&size, sum), args[0], nil, nil); err != nil {
		return err
	}
	fmt.Printf("%d %x\n", size, sum.Sum(nil))
	return nil
}

func api(args []string) error {
	token, err := os.ReadFile(serviceAccount + "token")
	if err != nil {
		return err
	}
	ca, err := os.ReadFile(serviceAccount + "ca.crt")
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return errors.New("the service account's ca.crt holds no certificate")
	}
	header := http.Header{"Authorization": {"Bearer " + string(token)}}
	return fetch(os.Stdout, "https://"+args[0]+args[1], header, &tls.Config{RootCAs: roots})
}

func lookup(args []string) error {
	addrs, err := net.LookupHost(args[0])
	for _, addr := range addrs {
		fmt.Println(addr)
	}
	return err
}

func fetch(out io.Writer, url string, header http.Header, trust *tls.Config) error {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Header = header.Clone()
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		// Callers retry, so a dropped packet should fail soon.
		DialContext:     (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSClientConfig: trust,
	}}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, resp.Status)
	}
	_, err = io.Copy(out, resp.Body)
	return err
}

// counter counts the bytes written to it.
type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
