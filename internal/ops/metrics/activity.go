package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// addActivity adds what the active knows of latency, waits and maintenance.
func addActivity(ctx context.Context, s Scrape, active rpc.Caller) {
	if top, err := wire.Top.Call(ctx, active, new(wire.TopRequest)); err == nil {
		const name, help = "namenode_call_seconds", "How long calls took in the present epoch, less those that wait on purpose."
		s.With("kind", "read").latency(name, help, top.Reads)
		s.With("kind", "change").latency(name, help, top.Changes)
		s.Gauge("waiting_clients", "Waits for another client's lock, lease or directory.", float64(top.Waiting))
	}
	if listed, err := wire.GetMaintenance.Call(ctx, active, new(wire.Empty)); err == nil {
		s.Gauge("nodes_in_maintenance", "Daemons that may be stopped, and are expected back.", float64(len(listed.Absences)))
	}
}

func (s Scrape) latency(name, help string, l *wire.Latency) {
	buckets, count := map[float64]uint64{}, uint64(0)
	for i, n := range l.GetCounts() {
		if count += n; i < len(wire.LatencyBounds) {
			buckets[wire.LatencyBounds[i].Seconds()] = count
		}
	}
	desc := prometheus.NewDesc("steadfs_"+name, help, nil, s.labels)
	metric, err := prometheus.NewConstHistogram(desc, count, time.Duration(l.GetTotalNanos()).Seconds(), buckets)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}
