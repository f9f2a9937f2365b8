// Package metrics adds Skerry's own gauges to those of the process's Kubernetes
// components, which serve them only to authorized callers.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"
)

// Gauge registers skerry_NAME, which is read at each scrape.
func Gauge(name, help string, read func() float64) {
	legacyregistry.Registerer().MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "skerry_" + name, Help: help}, read))
}

// Gauges is Gauge with one label. read returns the values by label.
func Gauges(name, help, label string, read func() map[string]float64) {
	legacyregistry.Registerer().MustRegister(labelled{prometheus.NewDesc("skerry_"+name, help, []string{label}, nil), read})
}

type labelled struct {
	about *prometheus.Desc
	read  func() map[string]float64
}

func (l labelled) Describe(out chan<- *prometheus.Desc) { out <- l.about }

func (l labelled) Collect(out chan<- prometheus.Metric) {
	for label, value := range l.read() {
		if metric, err := prometheus.NewConstMetric(l.about, prometheus.GaugeValue, value, label); err == nil {
			out <- metric
		}
	}
}

// Bool is 1 for true.
func Bool(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// Time is a time in Unix seconds, and 0 for none.
func Time(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.Unix())
}
