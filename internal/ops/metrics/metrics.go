// Package metrics shows a daemon or a mount to Prometheus.
//
// It keeps no count and starts nothing: each scrape asks the process, so an
// unwatched cluster pays nothing. Each handler has a registry of its own. The
// names are a promise to users, and docs/monitoring.md lists them.
package metrics

import (
	"context"
	"maps"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

const (
	// patience is how long a scrape waits for a process that is stuck.
	patience   = 2 * time.Second
	maxScrapes = 4
)

// Identity labels every metric of a process.
type Identity struct{ Nameservice, Node, Role string }

// Source adds a process's metrics to a scrape.
type Source func(context.Context, Scrape)

// Handler serves the metrics of sources, and those of the Go runtime.
func Handler(id Identity, sources ...Source) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector{prometheus.Labels{"nameservice": id.Nameservice, "node": id.Node, "role": id.Role}, sources},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, DisableCompression: true})
}

type collector struct {
	labels  prometheus.Labels
	sources []Source
}

// Describe promises nothing, as a NameNode's metrics change with its role.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, source := range c.sources {
		source(ctx, Scrape{c.labels, out})
	}
}

// Scrape takes the metrics of one scrape. Their names get the prefix "steadfs_".
type Scrape struct {
	labels prometheus.Labels
	out    chan<- prometheus.Metric
}

// With returns a Scrape whose metrics have one more label.
func (s Scrape) With(label, value string) Scrape {
	s.labels = maps.Clone(s.labels)
	s.labels[label] = value
	return s
}

// Gauge adds a value that can rise and fall.
func (s Scrape) Gauge(name, help string, value float64) {
	s.add(prometheus.GaugeValue, name, help, value)
}

// Flag adds a gauge that is 1 or 0.
func (s Scrape) Flag(name, help string, set bool) {
	var value float64
	if set {
		value = 1
	}
	s.Gauge(name, help, value)
}

// Counter adds a value that only rises, until it starts again from zero.
func (s Scrape) Counter(name, help string, value uint64) {
	s.add(prometheus.CounterValue, name, help, float64(value))
}

func (s Scrape) add(kind prometheus.ValueType, name, help string, value float64) {
	desc := prometheus.NewDesc("steadfs_"+name, help, nil, s.labels)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}

// Health is the source of the one metric that every process has.
func Health(healthy func(context.Context) bool) Source {
	return func(ctx context.Context, s Scrape) {
		s.Flag("healthy", "Whether the process is doing its part, as /healthz says.", healthy(ctx))
	}
}

// Certificate is the source that says when a process's credentials run out.
func Certificate(bundle *credentials.Bundle) Source {
	return func(_ context.Context, s Scrape) {
		s.Gauge("certificate_expiry_timestamp_seconds", "When the process's certificate expires.", float64(bundle.Certificate().Expires.Unix()))
	}
}
