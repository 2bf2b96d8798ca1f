package page

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	sampleEvery = 5 * time.Second
	maxSamples  = 120
)

// sample is the cluster's rates, each a second, in the time before at.
type sample struct {
	at                     time.Time
	written, read, changes float64
	// latency is the mean of the NameNode's calls, in milliseconds.
	latency float64
}

// traffic turns the nodes' counters into the latest rates.
type traffic struct {
	mu      sync.Mutex
	samples []sample
	last    map[string]*wire.NodeStatus
	lastAt  time.Time
	growth  growth
	// calls is the active's last count of its calls, and the time that they took.
	calls, nanos uint64
}

// add takes answers by address. Only growth within one process counts, so that a
// node's restart or return draws no spike.
func (t *traffic) add(now time.Time, answers map[string]*wire.NodeStatus) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, grown := sample{at: now}, int64(0)
	rate := func(from, to uint64) float64 { return float64(to-min(from, to)) / now.Sub(t.lastAt).Seconds() }
	for address, is := range answers {
		if was := t.last[address]; was != nil && was.Pid == is.Pid {
			s.written += rate(was.Store.GetWrittenBytes(), is.Store.GetWrittenBytes())
			s.read += rate(was.Store.GetReadBytes(), is.Store.GetReadBytes())
			if was.Ready && is.Ready && was.Store.GetFailedDisks() == is.Store.GetFailedDisks() {
				grown += is.Store.GetUsed() - was.Store.GetUsed()
			}
			if was.Ready {
				s.changes += rate(was.Txid, is.Txid)
			}
		}
	}
	if t.last != nil {
		t.samples = append(t.samples[max(len(t.samples)+1-maxSamples, 0):], s)
	}
	t.last, t.lastAt = answers, now
	t.growth.add(now, grown)
}

// time adds the active's latency to the latest sample. Its counts start again with each epoch.
func (t *traffic) time(top *wire.TopReply) {
	var calls, nanos uint64
	for _, l := range []*wire.Latency{top.Reads, top.Changes} {
		for _, n := range l.GetCounts() {
			calls += n
		}
		nanos += uint64(l.GetTotalNanos())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if calls < t.calls || nanos < t.nanos {
		t.calls, t.nanos = 0, 0
	}
	if calls > t.calls && len(t.samples) > 0 {
		t.samples[len(t.samples)-1].latency = float64(nanos-t.nanos) / float64(calls-t.calls) / float64(time.Millisecond)
	}
	t.calls, t.nanos = calls, nanos
}

func (t *traffic) forecast(free int64) outlook {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.growth.forecast(free)
}

func (t *traffic) latest() []sample {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.samples)
}

// Sample feeds the graphs until ctx ends. It asks the DataNodes and the NameNodes,
// over connections that it keeps, since a handshake costs far more than the call.
func (p *Page) Sample(ctx context.Context) {
	conns := map[string]*rpc.Client{}
	defer func() {
		for conn := range maps.Values(conns) {
			conn.Close()
		}
	}()
	tick := time.NewTicker(sampleEvery)
	defer tick.Stop()
	for {
		for _, n := range p.config.Load().PossibleNodes() {
			if (n.Role == config.RoleDataNode || n.Role == config.RoleNameNode) && conns[n.Address] == nil {
				conns[n.Address] = p.env.Endpoint().Client(n.Address)
			}
		}
		p.sampleOnce(ctx, conns)
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
	}
}

func (p *Page) sampleOnce(ctx context.Context, conns map[string]*rpc.Client) {
	answers := askAll(ctx, conns)
	active := survey.Active(slices.Collect(maps.Values(answers)))
	var top *wire.TopReply
	for address, a := range answers {
		if a == active {
			ctx, cancel := context.WithTimeout(ctx, survey.Patience)
			top, _ = wire.Top.Call(ctx, conns[address], new(wire.TopRequest)) // the graph then has a gap
			cancel()
		}
		if a.Role == config.RoleNameNode && a.Name != string(p.env.Name) { // each applies the same records
			delete(answers, address)
		}
	}
	if p.traffic.add(time.Now(), answers); top != nil {
		p.traffic.time(top)
	}
}

func askAll(ctx context.Context, conns map[string]*rpc.Client) map[string]*wire.NodeStatus {
	ctx, cancel := context.WithTimeout(ctx, survey.Patience)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	answers := map[string]*wire.NodeStatus{}
	for address, conn := range conns {
		asking.Go(func() {
			if status, err := wire.Status.Call(ctx, conn, new(wire.Empty)); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[address] = status
			}
		})
	}
	asking.Wait()
	return answers
}
