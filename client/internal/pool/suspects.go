package pool

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A node that fails a write is avoided for a time that doubles with each
// failure, as the NameNode may go on hearing from a node that we cannot reach.
const (
	firstAvoidance = 2 * time.Second
	maxDoublings   = 5
	forgiveAfter   = 20 * time.Second
	// proofLasts is how long a second failure justifies writing fewer copies. After
	// that the node must fail a probe.
	proofLasts = 2 * time.Second
	// probeLimit is how long a probe must have had no answer, for that.
	probeLimit = 500 * time.Millisecond
	// probeLasts is how long a probe goes on at least, which lets the NameNode find out too.
	probeLasts  = 4 * time.Second
	probeRedial = 100 * time.Millisecond
)

// probe dials a node until it answers, or is no longer of interest.
type probe struct {
	address string
	began   time.Time
	ended   chan struct{}
}

type suspect struct {
	address       string
	failures      int
	overtaken     int // those of the failures in which it was only slow
	failed, until time.Time
}

// blame retires every open block on the nodes that failed b, so that one fault
// costs one pause.
func (p *Pool) blame(b *block, err error) {
	failed, ok := errors.AsType[*blocks.WriteError](err)
	if !ok || errors.Is(err, errs.Fenced) || errors.Is(err, errs.Sealed) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if b.blamed {
		return
	}
	p.log.Warn("a write failed; writing to another block", "block", b.Id, "error", err)
	onFailed := func(l *wire.Location) bool { return slices.Contains(failed.Nodes, ids.Node(l.Node)) }
	for _, at := range b.Shards {
		if !onFailed(at) {
			continue
		}
		node := ids.Node(at.Node)
		s := p.suspects[node]
		if time.Since(s.until) > forgiveAfter {
			s.failures, s.overtaken = 0, 0
		}
		s.address, s.until = at.Address, time.Now().Add(firstAvoidance<<min(s.failures, maxDoublings))
		// Being overtaken, however often, is no proof that a node is away.
		if s.failures++; errors.Is(err, errOvertaken) {
			s.overtaken++
		} else {
			s.failed = time.Now()
		}
		p.suspects[node] = s
		p.probeLocked(node, at.Address)
	}
	for other := range p.open {
		if slices.ContainsFunc(other.Shards, onFailed) {
			other.blamed = true
			p.retireLocked(other)
		}
	}
}

// clear ends the suspicion of the nodes that have just taken a write.
func (p *Pool) clear(b *block) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, at := range b.Shards {
		if !b.blamed {
			delete(p.suspects, ids.Node(at.Node))
		}
	}
}

// avoided lists the nodes that have lately failed, or have not answered since.
func (p *Pool) avoided() (nodes []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for node, s := range p.suspects {
		if time.Now().Before(s.until) || p.probes[node] != nil {
			nodes = append(nodes, string(node))
		}
	}
	return nodes
}

// probeLocked returns a node's probe, which it starts if there is none.
func (p *Pool) probeLocked(node ids.Node, address string) *probe {
	if running := p.probes[node]; running != nil || address == "" || p.life.Err() != nil {
		return running
	}
	pr := &probe{address: address, began: time.Now(), ended: make(chan struct{})}
	p.probes[node] = pr
	p.running.Go(func() {
		defer close(pr.ended)
		for {
			answered := p.blocks.Answers(p.life, address)
			if p.probed(node, pr, answered) || !pace.Sleep(p.life, probeRedial) {
				return
			}
		}
	})
	return pr
}

// probed takes in one dial, and reports whether it was the probe's last.
func (p *Pool) probed(node ids.Node, pr *probe, answered bool) (last bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, suspected := p.suspects[node]
	avoided, lasted := time.Now().Before(s.until), time.Since(pr.began)
	if suspected && avoided && answered && lasted >= probeLimit { // it was away, and is back
		s.failed, s.until = time.Time{}, time.Now()
		p.suspects[node] = s
	}
	if last = answered || !avoided && lasted >= probeLasts; last {
		delete(p.probes, node)
	}
	return last
}

// proven returns those of the nodes that have just failed for a second time, or
// that have answered no probe for probeLimit.
func (p *Pool) proven(ctx context.Context, nodes []string) (proven []string) {
	probes := make([]*probe, len(nodes))
	p.mu.Lock()
	for i, node := range nodes {
		if s := p.suspects[ids.Node(node)]; s.failures-s.overtaken >= 2 && time.Since(s.failed) < proofLasts {
			proven = append(proven, node)
		} else {
			probes[i] = p.probeLocked(ids.Node(node), s.address)
		}
	}
	p.mu.Unlock()
	for i, pr := range probes {
		// It always gets a moment more, in case it was this process that stood still.
		if pr == nil || !pace.SleepUntil(ctx, max(probeLimit-time.Since(pr.began), lookEvery), pr.ended) {
			continue
		}
		select {
		case <-pr.ended:
		default:
			if !p.blocks.WroteWithin(pr.address, probeLimit) { // a far node's handshake takes longer than its writes
				proven = append(proven, nodes[i])
			}
		}
	}
	return proven
}
