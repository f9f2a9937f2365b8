package datastore

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
)

// This file lets the API server use a Client's connection for all resources.

// Access says what the client is connected to.
func (c *Client) Access() Access { return c.access }

// Endpoints are the store's addresses.
func (c *Client) Endpoints() []string { return c.access.Endpoints }

// Status asks one endpoint for its version.
func (c *Client) Status(ctx context.Context, endpoint string) (*clientv3.StatusResponse, error) {
	return c.etcd.Status(ctx, endpoint)
}

// Share returns an etcd client that costs no connection. It has watches of its
// own, so that closing it, or asking for their progress, touches no others.
func (c *Client) Share() *kubernetes.Client {
	if c.IsLocal() {
		return forKubernetes(c.access.local.Client())
	}
	shared := clientv3.NewCtxClient(c.etcd.Ctx())
	shared.KV, shared.Watcher, shared.Lease = c.etcd.KV, clientv3.NewWatcher(c.etcd.Client), clientv3.NewLease(c.etcd.Client)
	return forKubernetes(shared)
}

func forKubernetes(etcd *clientv3.Client) *kubernetes.Client {
	client := &kubernetes.Client{Client: etcd}
	client.Kubernetes = client
	return client
}

// IsLocal reports whether requests are mere calls within this process.
func (c *Client) IsLocal() bool { return c.access.local != nil }

// Usage counts the keys under a prefix, and the bytes of their values. The store must be local.
func (c *Client) Usage(prefix string) (keys, bytes int64) { return c.access.local.Usage(prefix) }
