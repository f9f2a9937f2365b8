package snapshot

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"skerry/internal/config"
	"skerry/internal/health"
)

// Bucket is a Shelf in S3.
type Bucket struct {
	config.S3
	client *minio.Client
}

// NewBucket checks the settings, and does not connect yet.
func NewBucket(s config.S3) (*Bucket, error) {
	const fix = "correct the etcd-s3 settings"
	if s.Bucket == "" {
		return nil, health.Problemf("set etcd-s3-bucket", "S3 has no bucket")
	}
	endpoint, plain := strings.CutPrefix(strings.TrimPrefix(s.Endpoint, "https://"), "http://")
	if plain && !s.Insecure {
		return nil, health.Problemf("add etcd-s3-insecure", "the S3 endpoint is plain HTTP")
	}
	transport, err := s3Transport(s)
	if err != nil {
		return nil, health.Problemf(fix, "%w", err)
	}
	client, err := minio.New(strings.TrimSuffix(endpoint, "/"), &minio.Options{
		Creds: credentials.NewStaticV4(s.AccessKey, s.SecretKey, s.SessionToken), Secure: !s.Insecure, Region: s.Region,
		BucketLookup: map[string]minio.BucketLookupType{"dns": minio.BucketLookupDNS, "path": minio.BucketLookupPath}[s.Lookup],
		Transport:    transport, MaxRetries: 2,
	})
	if err != nil {
		return nil, health.Problemf(fix, "the S3 endpoint: %w", err)
	}
	s.Folder = strings.Trim(s.Folder, "/")
	return &Bucket{S3: s, client: client}, nil
}

func s3Transport(s config.S3) (*http.Transport, error) {
	transport, err := minio.DefaultTransport(true)
	if err != nil {
		return nil, err
	}
	transport.DisableKeepAlives = true
	transport.DialContext = (&net.Dialer{Timeout: 5 * time.Second}).DialContext
	transport.TLSClientConfig.InsecureSkipVerify = s.SkipVerify
	if proxy, _ := url.Parse(s.Proxy); s.Proxy != "" { // it was parsed as a setting
		transport.Proxy = http.ProxyURL(proxy)
	}
	if s.CAFile != "" {
		if s.CA, err = os.ReadFile(s.CAFile); err != nil {
			return nil, err
		}
	}
	if s.CAFile != "" || len(s.CA) > 0 {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(s.CA) {
			return nil, errors.New("etcd-s3-endpoint-ca holds no certificate")
		}
	}
	return transport, nil
}

func (b *Bucket) key(name string) string { return path.Join(b.Folder, name) }

func (b *Bucket) location(name string) string { return "s3://" + path.Join(b.Bucket, b.key(name)) }

// explain keeps the text the same for every attempt, so that it is logged once.
func (b *Bucket) explain(err error) error {
	if op := new(net.OpError); errors.As(err, &op) {
		err = op.Err
	}
	if err != nil {
		return health.Problemf("check the link, and the etcd-s3 settings", "cannot use %s at %s: %w", b.location(""), b.Endpoint, err)
	}
	return nil
}

// List implements Shelf.
func (b *Bucket) List(ctx context.Context) (list []Info, err error) {
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	prefix := strings.TrimPrefix(b.Folder+"/", "/")
	for object := range b.client.ListObjectsIter(ctx, b.Bucket, minio.ListObjectsOptions{Prefix: prefix}) {
		if object.Err != nil {
			return nil, b.explain(object.Err)
		}
		name := strings.TrimPrefix(object.Key, prefix)
		if _, created, ours := parseName(name); ours {
			list = append(list, Info{Name: name, Location: b.location(name), SizeBytes: object.Size, Created: created})
		}
	}
	return oldestFirst(list), b.explain(ctx.Err())
}

func (b *Bucket) open(ctx context.Context, name string) (io.ReadCloser, error) {
	content, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.Bucket, b.key(name), minio.GetObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, os.ErrNotExist
	}
	return content, b.explain(err)
}

// Remove implements Shelf.
func (b *Bucket) Remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	return b.explain(b.client.RemoveObject(ctx, b.Bucket, b.key(name), minio.RemoveObjectOptions{}))
}

func (b *Bucket) upload(ctx context.Context, s Info) error {
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	_, err := b.client.FPutObject(ctx, b.Bucket, b.key(s.Name), s.Location, minio.PutObjectOptions{ContentType: "application/octet-stream", NumThreads: 1})
	return b.explain(err)
}
