package agent

import (
	"skerry/internal/certs"
	"skerry/internal/metrics"
)

// publishMetrics adds to what the kubelet serves.
func (n *node) publishMetrics() {
	certs.PublishExpiry(string(n.identity))
	metrics.Gauge("link_connected", "Whether the node is connected to a server.", func() float64 { return metrics.Bool(n.link.Status().Connected) })
	metrics.Gauge("link_relayed", "Whether that is through a peer.", func() float64 { return metrics.Bool(n.link.Status().Via != "") })
	metrics.Gauge("link_changed_timestamp_seconds", "When the link last came up or went down.", func() float64 { return metrics.Time(n.link.Status().Since) })
	metrics.Gauge("cache_bytes", "Size of the offline cache on disk.", func() float64 { return float64(n.hub.Cache().Bytes) })
	metrics.Gauge("cache_saved_timestamp_seconds", "When the offline cache was last written.", func() float64 { return metrics.Time(n.hub.Cache().Saved) })
	metrics.Gauges("cache_objects", "Objects in the offline cache.", "resource", func() map[string]float64 {
		counts := map[string]float64{}
		for resource, count := range n.hub.Cache().Objects {
			counts[resource] = float64(count)
		}
		return counts
	})
}
