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
}

// traffic turns the nodes' counters into the latest rates.
type traffic struct {
	mu      sync.Mutex
	samples []sample
	last    map[string]*wire.NodeStatus
	lastAt  time.Time
}

// add takes answers by address. Only growth within one process counts, so that a
// node's restart or return draws no spike.
func (t *traffic) add(now time.Time, answers map[string]*wire.NodeStatus) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := sample{at: now}
	rate := func(from, to uint64) float64 { return float64(to-min(from, to)) / now.Sub(t.lastAt).Seconds() }
	for address, is := range answers {
		if was := t.last[address]; was != nil && was.Pid == is.Pid {
			s.written += rate(was.Store.GetWrittenBytes(), is.Store.GetWrittenBytes())
			s.read += rate(was.Store.GetReadBytes(), is.Store.GetReadBytes())
			if was.Ready {
				s.changes += rate(was.Txid, is.Txid)
			}
		}
	}
	if t.last != nil {
		t.samples = append(t.samples[max(len(t.samples)+1-maxSamples, 0):], s)
	}
	t.last, t.lastAt = answers, now
}

func (t *traffic) latest() []sample {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.samples)
}

// Sample feeds the graphs until ctx ends. It asks the DataNodes and its own NameNode,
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
			if (n.Role == config.RoleDataNode || n.Name == p.env.Name) && conns[n.Address] == nil {
				conns[n.Address] = p.env.Endpoint().Client(n.Address)
			}
		}
		p.traffic.add(time.Now(), askAll(ctx, conns))
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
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
