package server

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/datastore/snapshot"
	"skerry/internal/metrics"
	"skerry/internal/supervise"
	"skerry/internal/version"
)

func (c *control) snapshots() supervise.Component {
	service := &snapshot.Service{
		Settings: c.Snapshots, Store: c.client, Wake: supervise.NewTrigger(),
		Header: func() snapshot.Header {
			return snapshot.Header{Created: c.now().UTC(), Node: c.Node.Name, Skerry: version.Get().Version, Settings: c.servers.Self.Settings}
		},
		Secret: func(ctx context.Context, name string) (map[string][]byte, error) {
			secret, err := c.api.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			return secret.Data, nil
		},
	}
	metrics.Gauge("snapshot_last_timestamp_seconds", "When this server's newest snapshot was taken.", func() float64 {
		return metrics.Time(service.Newest(context.Background(), ""))
	})
	metrics.Gauge("snapshot_uploads_waiting", "Snapshots that have yet to reach S3.", func() float64 {
		return float64(len(service.Waiting(context.Background())))
	})
	return supervise.Component{Name: "snapshots", Quiet: true, After: []string{"apiserver"}, Run: service.Run, Routes: service.Routes}
}
