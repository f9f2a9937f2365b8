package datastore

import (
	"context"
	"crypto/tls"
	"errors"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"skerry/internal/supervise"
)

const requestTimeout = 10 * time.Second

// ErrConflict means that someone else has changed a key since it was read.
var ErrConflict = errors.New("another server changed it at the same time")

// Client reads and writes keys, in only those ways that every store supports.
type Client struct {
	etcd   *kubernetes.Client
	access Access
}

// Entry is a key's value. A missing key has revision zero.
type Entry struct {
	Key      string
	Value    []byte
	Revision int64
}

// Connect returns a client at once. It dials when first used.
func Connect(a Access) (*Client, error) {
	if a.local != nil {
		return &Client{forKubernetes(a.local.Client()), a}, nil
	}
	var secure *tls.Config
	if strings.HasPrefix(a.Endpoints[0], "https:") {
		var err error
		if secure, err = (transport.TLSInfo{TrustedCAFile: a.CA, CertFile: a.Cert, KeyFile: a.Key}).ClientConfig(); err != nil {
			return nil, err
		}
	}
	etcd, err := kubernetes.New(clientConfig(a.Endpoints, secure))
	return &Client{etcd, a}, err
}

func clientConfig(endpoints []string, secure *tls.Config) clientv3.Config {
	redial := backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second}
	return clientv3.Config{
		Endpoints: endpoints, TLS: secure, Logger: zap.NewNop(),
		DialKeepAliveTime: 30 * time.Second, DialKeepAliveTimeout: requestTimeout,
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: 5 * time.Second})},
	}
}

// Close releases the connection.
func (c *Client) Close() { c.etcd.Close() }

func entryOf(kv *mvccpb.KeyValue) Entry { return Entry{string(kv.Key), kv.Value, kv.ModRevision} }

// Get reads one key.
func (c *Client) Get(ctx context.Context, key string) (Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := c.etcd.Kubernetes.Get(ctx, key, kubernetes.GetOptions{})
	if err != nil || reply.KV == nil {
		return Entry{Key: key}, err
	}
	return entryOf(reply.KV), nil
}

// List reads the keys under a prefix that ends in a slash.
func (c *Client) List(ctx context.Context, prefix string) (entries []Entry, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := c.etcd.Kubernetes.List(ctx, prefix, kubernetes.ListOptions{})
	for _, kv := range reply.Kvs {
		entries = append(entries, entryOf(kv))
	}
	return entries, err
}

// Put writes e if its key is still at e's revision.
func (c *Client) Put(ctx context.Context, e Entry) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := c.etcd.OptimisticPut(ctx, e.Key, e.Value, e.Revision, kubernetes.PutOptions{GetOnFailure: e.Revision != 0})
	if err == nil && !reply.Succeeded {
		return ErrConflict
	}
	return err
}

// Delete removes e if its key is still at e's revision.
func (c *Client) Delete(ctx context.Context, e Entry) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := c.etcd.OptimisticDelete(ctx, e.Key, e.Revision, kubernetes.DeleteOptions{GetOnFailure: true})
	if err == nil && !reply.Succeeded && reply.KV != nil {
		return ErrConflict
	}
	return err
}

// Watch calls changed whenever something under prefix may have changed, until ctx ends.
func (c *Client) Watch(ctx context.Context, prefix string, changed func()) {
	for {
		for reply := range c.etcd.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify()) {
			if !reply.IsProgressNotify() {
				changed()
			}
		}
		if !supervise.Sleep(ctx, time.Second) {
			return
		}
	}
}

// Record is a key as it moves between stores.
type Record struct {
	Key   string
	Value []byte
	// Expires is set for what the store removes by itself, such as an Event.
	Expires bool
}

// Records hands each record to yield, and stops at its first error.
type Records func(yield func(Record) error) error

// Dump returns the whole store as it is now, and that state's revision.
func (c *Client) Dump(ctx context.Context) (revision int64, records Records, err error) {
	page := func(from string, limit int64) (kubernetes.ListResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return c.etcd.Kubernetes.List(ctx, "/", kubernetes.ListOptions{Revision: revision, Continue: from, Limit: limit})
	}
	first, err := page("", 1)
	revision = first.Revision
	return revision, func(yield func(Record) error) error {
		// A page starts with the last key of the one before. Asked for what follows a
		// key, kine's MySQL driver leaves some keys out.
		for from := ""; ; {
			reply, err := page(from, 100)
			if len(reply.Kvs) > 0 && string(reply.Kvs[0].Key) == from {
				reply.Kvs = reply.Kvs[1:]
			}
			if err != nil || len(reply.Kvs) == 0 {
				return err
			}
			for _, kv := range reply.Kvs {
				if err := yield(Record{Key: string(kv.Key), Value: kv.Value, Expires: kv.Lease != 0}); err != nil {
					return err
				}
				from = string(kv.Key)
			}
		}
	}, err
}
