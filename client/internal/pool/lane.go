package pool

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// weakLife is how long a block takes writes if it survives fewer losses than
// its policy. The next may find that nodes have returned.
const weakLife = time.Second

type laneKey struct {
	session *session.Session
	kind    Kind
	// around is empty, or for second tries joins with commas the slow nodes to go around.
	around string
}

func (k laneKey) policy() ids.Layout {
	if k.kind.Policy == (ids.Layout{}) {
		return k.session.DefaultPolicy()
	}
	return k.kind.Policy
}

// lane is the blocks for one kind of write.
type lane struct {
	ready      []*block // the one in use, and at most one more
	allocating *allocation
}

type allocation struct {
	done chan struct{}
	err  error
}

// block is an open block. It is retired once it is in no lane.
type block struct {
	*wire.Block
	key      laneKey
	layout   ids.Layout
	writer   *blocks.Writer
	reserved int64
	holders  int
	retired  bool
	blamed   bool // its failure has been counted
	sealing  bool
	born     time.Time
	used     time.Time
}

// reserve holds a block with room for some of n bytes, and says how many.
func (p *Pool) reserve(ctx context.Context, key laneKey, n int64) (*block, int64, error) {
	for ctx.Err() == nil {
		p.mu.Lock()
		if p.life.Err() != nil {
			p.mu.Unlock()
			return nil, 0, errs.Unavailable.Errorf("the client is closed")
		}
		l := p.lanes[key]
		if l == nil {
			l = &lane{}
			p.lanes[key] = l
		}
		if len(l.ready) > 0 {
			b := l.ready[0]
			n = p.reserveLocked(l, b, n)
			p.mu.Unlock()
			return b, n, nil
		}
		a := p.allocateLocked(key, l)
		p.mu.Unlock()
		select {
		case <-a.done:
			if a.err != nil {
				return nil, 0, a.err
			}
		case <-ctx.Done():
		}
	}
	return nil, 0, key.session.Explain(ctx.Err())
}

func (p *Pool) reserveLocked(l *lane, b *block, n int64) int64 {
	capacity := b.layout.Capacity()
	n = min(n, capacity-b.reserved)
	b.reserved += wholeStripes(n, b.layout)
	b.holders++
	b.used = time.Now()
	if b.reserved > capacity/4*3 && len(l.ready) == 1 {
		p.allocateLocked(b.key, l)
	}
	if b.reserved == capacity {
		p.retireLocked(b)
	}
	return n
}

func (p *Pool) allocateLocked(key laneKey, l *lane) *allocation {
	if l.allocating != nil {
		return l.allocating
	}
	a := &allocation{done: make(chan struct{})}
	l.allocating = a
	p.goLocked(key.session, func(ctx context.Context) {
		defer close(a.done)
		allocated, err := p.allocate(ctx, key)
		p.mu.Lock()
		defer p.mu.Unlock()
		if l.allocating, a.err = nil, err; err == nil {
			l.ready = append(l.ready, p.adoptLocked(key, allocated))
		}
	})
	return a
}

func (p *Pool) adoptLocked(key laneKey, allocated *wire.Block) *block {
	b := &block{
		Block: allocated, key: key, layout: allocated.Layout.Value(),
		writer: p.blocks.Write(allocated), born: time.Now(), used: time.Now(),
	}
	p.open[b] = true
	return b
}

// allocate waits until there are enough DataNodes.
func (p *Pool) allocate(ctx context.Context, key laneKey) (*wire.Block, error) {
	request := &wire.AllocateRequest{
		Packed: key.kind.Packed, Reclaims: key.kind.Reclaims, Beside: uint64(key.kind.Beside), Background: p.background,
		Volume: new(uint64(key.kind.Volume)), AsOf: uint64(p.asOf),
	}
	if key.kind.Policy != (ids.Layout{}) {
		request.Policy = wire.NewLayout(key.kind.Policy)
	}
	slow := strings.FieldsFunc(key.around, func(r rune) bool { return r == ',' })
	request.Avoid = slices.Compact(slices.Sorted(slices.Values(append(p.avoided(), slow...))))
	for {
		b, err := wire.Allocate.Call(ctx, key.session, request)
		if errors.Is(err, errs.Busy) && len(slow) == 0 {
			request.Avoid = nil
			continue
		}
		if err != nil || key.kind.Beside != 0 || int(b.Layout.GetParity()) >= key.policy().Parity {
			return b, err
		}
		// One failure may be a restart, and old ones a link that has healed: too little evidence to give up redundancy for.
		proven := p.proven(ctx, request.Avoid)
		if len(proven) >= len(request.Avoid) {
			return b, nil
		}
		request.Avoid = proven
		if _, err := wire.Release.Call(ctx, key.session, &wire.ReleaseRequest{Seal: []uint64{b.Id}}); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(slow, func(node string) bool { return !slices.Contains(proven, node) }) {
			return nil, errs.Busy.Errorf("without %s a block has too few copies", key.around)
		}
	}
}

// goLocked runs work until the session ends or the pool closes.
func (p *Pool) goLocked(s *session.Session, work func(context.Context)) {
	p.running.Go(func() {
		ctx, cancel := context.WithCancel(s.Context())
		defer cancel()
		defer context.AfterFunc(p.life, cancel)()
		work(ctx)
	})
}

func (p *Pool) release(b *block, retire bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b.holders--
	b.used = time.Now()
	if retire || b.retired {
		p.retireLocked(b)
	}
}

// retireLocked ends appends to b, and seals it if nobody holds it.
func (p *Pool) retireLocked(b *block) {
	if !b.retired {
		b.retired = true
		l := p.lanes[b.key]
		l.ready = slices.DeleteFunc(l.ready, func(o *block) bool { return o == b })
	}
	if b.holders > 0 || !p.open[b] || p.life.Err() != nil {
		return
	}
	delete(p.open, b)
	p.running.Go(b.writer.Close)
	p.sealLocked(b)
}

func (p *Pool) sealLocked(b *block) {
	if b.sealing || p.life.Err() != nil {
		return
	}
	b.sealing = true
	p.goLocked(b.key.session, func(ctx context.Context) {
		_, err := wire.Release.Call(ctx, b.key.session, &wire.ReleaseRequest{Seal: []uint64{b.Id}})
		if err != nil && ctx.Err() == nil {
			p.log.Warn("cannot seal a block", "block", b.Id, "error", err)
		}
	})
}

// inTheWayLocked reports whether a block's holders may be waiting for room that only
// compacting this block can make. Once it is sealed, they write their bytes again.
func (p *Pool) inTheWayLocked(b *block) bool {
	l := p.lanes[b.key]
	return !p.background && b.retired && l != nil && l.allocating != nil && time.Since(b.used) >= p.sealIdle
}

func (p *Pool) sweep() {
	tick := time.NewTicker(min(p.sealIdle/4, weakLife/2))
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
		case <-p.life.Done():
			return
		}
		p.mu.Lock()
		for b := range p.open {
			if p.spent(b) {
				p.retireLocked(b)
			}
			if p.inTheWayLocked(b) {
				p.sealLocked(b)
			}
		}
		for key, l := range p.lanes {
			if len(l.ready) == 0 && l.allocating == nil {
				delete(p.lanes, key)
			}
		}
		p.mu.Unlock()
	}
}

func (p *Pool) spent(b *block) bool {
	policy := b.key.policy()
	switch {
	case b.key.session.Context().Err() != nil:
		return true
	case b.layout.Parity < policy.Parity:
		return time.Since(b.born) >= weakLife
	case b.layout.Data < policy.Data && !b.key.kind.Packed:
		return time.Since(b.born) >= p.sealIdle
	default:
		return b.holders == 0 && time.Since(b.used) >= p.sealIdle
	}
}
