package fetch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/blocks/internal/transfer"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// lookEvery is how often a read looks for nodes that take unusually long, to ask
// others in their place. It counts looks, so a pause of this process blames nobody.
const lookEvery = 50 * time.Millisecond

// quickRead is what a short read takes from a node that is near and has a fast disk.
const quickRead = 250 * time.Microsecond

// retryAfter is when a node that was away is asked again by a read that still waits.
const retryAfter = 250 * time.Millisecond

// Validate refuses a description of a block that nothing else here can trust.
func Validate(b *wire.Block) error {
	l := b.GetLayout().Value()
	if b.GetId() == 0 || !l.Valid() {
		return errs.Invalid.Errorf("block %d has no id or an unknown layout %d+%d", b.GetId(), l.Data, l.Parity)
	}
	if n := b.GetLength(); n < 0 || n > l.Capacity() || n%l.StripeSize() != 0 {
		return errs.Invalid.Errorf("block %d cannot have length %d in layout %s", b.GetId(), n, l)
	}
	for _, at := range b.GetShards() {
		if int(at.GetColumn()) >= l.Shards() {
			return errs.Invalid.Errorf("block %d has no column %d in layout %s", b.GetId(), at.GetColumn(), l)
		}
	}
	return nil
}

// Sink takes frames of a column, which start at chunk first and may go beyond
// what was asked for. They are stamped only if verified as they are.
type Sink func(column, first int, frames []byte, stamped bool)

// Columns passes sink the chunks that want names for each of a valid block's
// chunk.Columns. Together the spans lie within chunk.MaxRun chunks.
//
// It fails with errs.Unavailable if nodes that did not answer could make up the
// lack, errs.Stale if shards are not where b says or its token has expired, and
// else errs.Corrupt.
func (p *Pool) Columns(ctx context.Context, b *wire.Block, want []chunk.Span, sink Sink) error {
	g := p.newGather(b, want)
	if g.all.Len() <= 0 {
		return nil
	}
	err := g.run(ctx, sink)
	if err == nil || ctx.Err() != nil || g.all.Len() == 1 || !g.damageInTheWay() {
		return err
	}
	// More shards than the code covers can be damaged, if in different places.
	middle := g.all.From + g.all.Len()/2
	for _, half := range []chunk.Span{{From: g.all.From, To: middle}, {From: middle, To: g.all.To}} {
		part := make([]chunk.Span, len(want))
		for c, s := range want {
			part[c] = chunk.Span{From: max(s.From, half.From), To: min(s.To, half.To)}
		}
		if err := p.Columns(ctx, b, part, sink); err != nil {
			return err
		}
	}
	return nil
}

// gather first asks for just the wanted chunks. Once a column cannot be had
// promptly it turns to decoding, which needs all of the span from Data columns.
type gather struct {
	pool     *Pool
	block    *wire.Block
	layout   ids.Layout
	want     []chunk.Span
	all      chunk.Span
	decoding bool
	sources  []*source // best first
	requests []*request
	answers  chan answer
}

type source struct {
	at      *wire.Location
	column  int
	doubted bool
	asked   chunk.Span
	err     error
	failed  time.Time
}

type request struct {
	*source
	span    chunk.Span
	started time.Time
	waited  time.Duration // in looks
	slow    bool
	ended   bool
	buffer  *chunk.Buffer
}

type answer struct {
	request *request
	buffer  *chunk.Buffer
	err     error
}

func (p *Pool) newGather(b *wire.Block, want []chunk.Span) *gather {
	l := b.GetLayout().Value()
	g := &gather{pool: p, block: b, layout: l, want: want, all: chunk.Span{From: chunk.MaxShard}}
	for _, s := range want {
		if s.Len() > 0 {
			g.all = chunk.Span{From: min(g.all.From, s.From), To: max(g.all.To, s.To)}
		}
	}
	for _, at := range b.GetShards() {
		key := chunk.KeyOf(0, ids.Column(at.GetColumn()), l.Replicated())
		g.sources = append(g.sources, &source{at: at, column: int(key.Column), doubted: p.doubts(at)})
	}
	rank := func(s *source) int {
		if s.doubted {
			return l.Shards() + s.column
		}
		return s.column
	}
	slices.SortStableFunc(g.sources, func(a, b *source) int { return rank(a) - rank(b) })
	g.answers = make(chan answer, 2*len(g.sources)) // each has at most two requests under way
	return g
}

func (g *gather) run(caller context.Context, sink Sink) error {
	ctx, cancel := context.WithCancel(g.pool.life)
	defer cancel()
	defer func() {
		for _, r := range g.requests {
			r.buffer.Free()
			if r.slow && !r.ended {
				g.pool.Shun(r.at.GetAddress())
			}
		}
	}()
	started := time.Now()
	g.plan(ctx)
	hedge := time.NewTicker(lookEvery)
	defer hedge.Stop()
	for caller.Err() == nil {
		if g.deliver(sink) {
			return nil
		}
		g.plan(ctx)
		if !g.worthWaiting() || time.Since(started) >= Patience {
			// Only one shard may have gone, so the next try must wait longer for the others.
			if slices.ContainsFunc(g.requests, func(r *request) bool { return !r.ended }) {
				g.pool.reads.Note(2 * time.Since(started))
			}
			return g.failure()
		}
		select {
		case a := <-g.answers:
			a.request.ended, a.request.buffer = true, a.buffer
			if a.err != nil {
				a.request.err, a.request.failed = a.err, time.Now()
			} else {
				g.pool.reads.Note(time.Since(a.request.started))
			}
		case <-hedge.C:
			g.look()
		case <-caller.Done():
		}
	}
	return caller.Err()
}

// worthWaiting reports whether an answer may yet help. A slow node is not waited for
// once a live one has shown that the block has moved: the caller can find out where to.
func (g *gather) worthWaiting() bool {
	moved := slices.ContainsFunc(g.sources, func(s *source) bool { return !s.at.GetSilent() && errors.Is(s.err, errs.NotFound) })
	return slices.ContainsFunc(g.requests, func(r *request) bool { return !r.ended && (!r.slow || !moved) })
}

// look gives up hope of slow nodes, and takes it up again of those that were away.
func (g *gather) look() {
	unusual := g.pool.reads.Unusual()
	for _, r := range g.requests {
		if r.waited += lookEvery; !r.ended && r.waited > unusual {
			r.slow, r.doubted = true, true
		}
	}
	for _, s := range g.sources {
		if errors.Is(s.err, errs.Unavailable) && time.Since(s.failed) >= retryAfter {
			s.err, s.asked, s.doubted = nil, chunk.Span{}, true
		}
	}
}

// expected reports whether span of a column has come or should soon.
func (g *gather) expected(column int, span chunk.Span) bool {
	return slices.ContainsFunc(g.requests, func(r *request) bool {
		return r.column == column && r.span == span && (r.buffer != nil || !r.ended && !r.slow)
	})
}

func (g *gather) plan(ctx context.Context) {
	if !g.decoding {
		g.decoding = !g.planDirect(ctx)
	}
	if !g.decoding {
		return
	}
	lacking := g.layout.Data
	for c := range g.want {
		if g.expected(c, g.all) {
			lacking--
		}
	}
	for _, doubted := range []bool{false, true} {
		for _, s := range g.sources {
			if lacking > 0 && s.doubted == doubted && s.err == nil && s.asked != g.all && !g.expected(s.column, g.all) {
				g.ask(ctx, s, g.all, false)
				lacking--
			}
		}
	}
}

// planDirect asks for each wanted column from a node in good standing, or for none.
func (g *gather) planDirect(ctx context.Context) bool {
	var chosen []*source
	for c, span := range g.want {
		if span.Len() <= 0 || g.expected(c, span) {
			continue
		}
		i := slices.IndexFunc(g.sources, func(s *source) bool { return s.column == c && !s.doubted && s.asked.Len() == 0 })
		if i < 0 {
			return false
		}
		chosen = append(chosen, g.sources[i])
	}
	for _, s := range chosen {
		g.ask(ctx, s, g.want[s.column], len(chosen) == 1 && len(g.requests) == 0)
	}
	return true
}

// ask starts a request. If it is the only one, ask may wait for it as long as run would before it looks.
func (g *gather) ask(ctx context.Context, s *source, span chunk.Span, alone bool) {
	r := &request{source: s, span: span, started: time.Now()}
	s.asked, g.requests = span, append(g.requests, r)
	sent := g.pool.request(g.block, s.at, span)
	asked := g.pool.askIdle(s.at.GetAddress(), sent)
	receive := func() {
		buffer, err := g.pool.receive(ctx, g.block, s.at, sent, asked)
		g.answers <- answer{r, buffer, err}
	}
	if alone && asked != nil && span.Len() <= transfer.ShortRun {
		rpc.Linger(asked.Conn, &g.pool.lookout, quickRead)
		if asked.Answered(span, lookEvery) { // this spares two hand-offs, a fifth of the read's time
			receive()
			return
		}
		r.waited = min(time.Since(r.started), lookEvery)
	}
	if !g.pool.Go(receive) {
		if asked != nil {
			_ = asked.Close()
		}
		g.answers <- answer{r, nil, ErrClosed}
	}
}

// deliver feeds sink if enough has come.
func (g *gather) deliver(sink Sink) bool {
	best := make([]*request, len(g.want))
	for _, r := range g.requests {
		if r.buffer != nil && (best[r.column] == nil || r.span == g.all) {
			best[r.column] = r
		}
	}
	whole, missing := 0, make([]bool, len(g.want))
	for c, r := range best {
		missing[c] = r == nil && g.want[c].Len() > 0
		if r != nil && r.span == g.all {
			whole++
		}
	}
	if slices.Contains(missing, true) {
		if whole < g.layout.Data {
			return false
		}
		g.decode(best, missing, sink)
	}
	for c, r := range best {
		if r != nil && g.want[c].Len() > 0 {
			sink(c, r.span.From, r.buffer.Frames, true)
		}
	}
	return true
}

func (g *gather) decode(best []*request, missing []bool, sink Sink) {
	buffers := make([]*chunk.Buffer, len(best))
	for c, r := range best {
		if r != nil && r.span == g.all {
			buffers[c] = r.buffer
		}
	}
	chunk.Decode(g.layout, buffers, missing)
	for c, made := range missing {
		if made {
			sink(c, g.all.From, buffers[c].Frames, false)
			buffers[c].Free()
		}
	}
}

// count returns the number of columns with a source that passes test.
func (g *gather) count(test func(*source) bool) int {
	n := 0
	for c := range g.want {
		if slices.ContainsFunc(g.sources, func(s *source) bool { return s.column == c && test(s) }) {
			n++
		}
	}
	return n
}

// damageInTheWay reports whether a narrower span might avoid what failed.
func (g *gather) damageInTheWay() bool {
	return g.count(func(s *source) bool { return errors.Is(s.err, errs.Corrupt) }) > 0
}

func (g *gather) failure() error {
	gone := func(s *source) bool { return errors.Is(s.err, errs.NotFound) }
	hopeful := g.count(func(s *source) bool { return !gone(s) && !errors.Is(s.err, errs.Corrupt) })
	unplaced := len(g.want) - g.count(func(*source) bool { return true })
	kind := errs.Corrupt
	switch {
	case g.count(func(s *source) bool { return errors.Is(s.err, errs.Lapsed) }) > 0:
		kind = errs.Stale
	case g.block.GetLost():
	case hopeful >= g.layout.Data:
		kind = errs.Unavailable
	case g.count(gone) > 0:
		kind = errs.Stale
	case hopeful+unplaced >= g.layout.Data:
		kind = errs.Unavailable // the NameNode may not have every report yet
	}
	var causes strings.Builder
	for _, s := range g.sources {
		if s.err != nil {
			fmt.Fprintf(&causes, "; %s: %s", s.at.GetNode(), s.err)
		} else if s.doubted {
			fmt.Fprintf(&causes, "; %s is slow", s.at.GetNode())
		}
	}
	return kind.Errorf("cannot read block %d (%s) from %d known shards%s", g.block.GetId(), g.layout, len(g.sources), &causes)
}
