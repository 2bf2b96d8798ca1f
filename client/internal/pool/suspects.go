package pool

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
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
	probeLimit = 500 * time.Millisecond
)

type suspect struct {
	address       string
	failures      int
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
			s.failures = 0
		}
		p.suspects[node] = suspect{at.Address, s.failures + 1, time.Now(), time.Now().Add(firstAvoidance << min(s.failures, maxDoublings))}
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

// avoided lists the nodes that have lately failed.
func (p *Pool) avoided() (nodes []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for node, s := range p.suspects {
		if time.Now().Before(s.until) {
			nodes = append(nodes, string(node))
		}
	}
	return nodes
}

// proven returns those of the nodes that have failed twice, and are failing still.
func (p *Pool) proven(ctx context.Context, nodes []string) []string {
	p.mu.Lock()
	suspects := maps.Clone(p.suspects)
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	var probing sync.WaitGroup
	nodes = slices.Clone(nodes)
	for i, node := range nodes {
		probing.Go(func() {
			if s := suspects[ids.Node(node)]; s.failures < 2 || time.Since(s.failed) >= proofLasts && p.blocks.Answers(ctx, s.address) {
				nodes[i] = ""
			}
		})
	}
	probing.Wait()
	return slices.DeleteFunc(nodes, func(node string) bool { return node == "" })
}
