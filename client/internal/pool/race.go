package pool

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
)

const (
	// lookEvery is how often a write that has not returned is checked for slow nodes.
	lookEvery = 25 * time.Millisecond
	// spareRate, in bytes a second, and spareBurst cap the second tries. Each counts
	// as at least leastCost, since it may take a new block.
	spareRate  = 4 << 20
	spareBurst = 64 << 20
	leastCost  = 1 << 20
)

var errOvertaken = errors.New("the same bytes were written sooner without it")

// placed is a synced range of a block that is held.
type placed struct {
	block          *block
	offset, length int64
}

// write appends the first n bytes of data to b, which is held. If some of b's nodes
// are slow it also tries a block without them. Should that finish first, with any
// prefix of the bytes, it is held in b's place. After an error b is still held.
func (p *Pool) write(ctx context.Context, b *block, data [][]byte, n int64) (placed, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		slow   []ids.Node
		second placed
		ended  = make(chan struct{})
	)
	rival := time.AfterFunc(lookEvery, func() {
		defer close(ended)
		if slow = p.awaitLaggards(ctx, b, n); slow != nil {
			if second = p.writeAround(ctx, b, slow, data, n); second.block != nil {
				cancel()
			}
		}
	})
	head, _ := split(data, n)
	offset, err := b.writer.Append(ctx, head, true)
	if cancel(); !rival.Stop() {
		<-ended
	}
	switch {
	case second.block == nil:
	case err == nil:
		p.release(second.block, false)
	default:
		p.blame(b, &blocks.WriteError{Nodes: slow, Err: errOvertaken})
		p.release(b, true)
		return second, nil
	}
	return placed{b, offset, n}, err
}

// awaitLaggards returns b's slow nodes once n bytes may be written again, or nil if ctx ends.
func (p *Pool) awaitLaggards(ctx context.Context, b *block, n int64) []ids.Node {
	for b.key.kind.Beside == 0 && ctx.Err() == nil { // with Beside no other nodes will do
		if slow := b.writer.Laggards(); slow != nil && p.spare.AllowN(time.Now(), int(min(max(n, leastCost), spareBurst))) {
			return slow
		}
		pace.Sleep(ctx, lookEvery)
	}
	return nil
}

// writeAround is the second try. It has a lane of its own, so that a false alarm
// leaves the blocks of other writes alone. It returns no block if it fails.
func (p *Pool) writeAround(ctx context.Context, first *block, slow []ids.Node, data [][]byte, n int64) placed {
	var names []string
	p.mu.Lock()
	for _, at := range first.Shards {
		if slices.Contains(slow, ids.Node(at.Node)) {
			names = append(names, at.Node)
			p.probeLocked(ids.Node(at.Node), at.Address)
		}
	}
	p.mu.Unlock()
	slices.Sort(names)
	key := first.key
	key.around = strings.Join(names, ",")
	b, n, err := p.reserve(ctx, key, n)
	if err != nil {
		return placed{}
	}
	head, _ := split(data, n)
	offset, err := b.writer.Append(ctx, head, true)
	if err != nil {
		p.blame(b, err)
		p.release(b, ctx.Err() == nil)
		return placed{}
	}
	return placed{b, offset, n}
}
