package pool

import (
	"errors"
	"slices"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/wire"
)

// A node that fails a write is avoided for a time that doubles with each
// failure, as the NameNode may go on hearing from a node that we cannot reach.
const (
	firstAvoidance = 2 * time.Second
	maxDoublings   = 5
	forgiveAfter   = 20 * time.Second
	// proofLasts is how long a second failure justifies writing fewer copies.
	proofLasts = 5 * time.Second
)

type suspect struct {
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
	for _, node := range failed.Nodes {
		s := p.suspects[node]
		if time.Since(s.until) > forgiveAfter {
			s.failures = 0
		}
		p.suspects[node] = suspect{s.failures + 1, time.Now(), time.Now().Add(firstAvoidance << min(s.failures, maxDoublings))}
	}
	onFailed := func(l *wire.Location) bool { return slices.Contains(failed.Nodes, ids.Node(l.Node)) }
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

// avoided lists the nodes that have lately failed, and those of them that have
// done so twice and only just now.
func (p *Pool) avoided() (all, proven []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for node, s := range p.suspects {
		if time.Now().Before(s.until) {
			if all = append(all, string(node)); s.failures >= 2 && time.Since(s.failed) < proofLasts {
				proven = append(proven, string(node))
			}
		}
	}
	return all, proven
}
