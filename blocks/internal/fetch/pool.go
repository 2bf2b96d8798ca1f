// Package fetch gets verified chunks of a block from DataNodes, for readers and
// for rebuilds. Nothing is decoded or returned before its checksum is verified.
package fetch

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/blocks/internal/transfer"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/linger"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// maxIdle bounds the unused connections to all nodes together.
	maxIdle = 256
	// idleFor is how long an unused connection is kept, at least.
	idleFor = 15 * time.Second
	// shunFor is how long a node that was slow or away is asked last.
	shunFor = 5 * time.Second
	// maxReports bounds the reports of damage under way. A later read repeats a dropped one.
	maxReports = 32
	// maxRenewed bounds the tokens kept from Renew.
	maxRenewed = 256
	// Patience is how long one run of chunks may take in all.
	Patience = 5 * time.Second
)

// Pool holds connections to DataNodes and what was lately seen of them.
type Pool struct {
	// Renew, if set before any fetch, replaces a token that has expired.
	Renew func(context.Context, ids.Block) ([]byte, error)

	endpoint rpc.Endpoint
	log      *slog.Logger
	life     context.Context
	end      context.CancelFunc
	running  sync.WaitGroup
	// warnings is sparing, as one read can meet the same damage dozens of times.
	warnings rate.Sometimes
	reads    Latency
	lookout  linger.Lookout

	mu      sync.Mutex
	idle    []idleConn // oldest first
	shunned map[string]time.Time
	reports map[report]bool
	renewed map[ids.Block][]byte
}

type idleConn struct {
	*transfer.Conn
	address string
	since   time.Time
}

type report struct {
	address string
	block   ids.Block
}

// NewPool returns an empty pool. Close it.
func NewPool(endpoint rpc.Endpoint, log *slog.Logger) *Pool {
	p := &Pool{endpoint: endpoint, log: log, shunned: map[string]time.Time{}, reports: map[report]bool{}, renewed: map[ids.Block][]byte{}}
	p.warnings.Interval = time.Second
	p.life, p.end = context.WithCancel(context.Background())
	p.running.Go(p.expire)
	return p
}

// Close fails all fetches and waits for the pool's goroutines.
func (p *Pool) Close() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.running.Wait()
	p.closeIdle(0)
}

// ErrClosed is what calls get after Close.
var ErrClosed = errs.Unavailable.Errorf("the block client is closed")

// Go runs f, which must return once Life ends, unless the pool is closed.
func (p *Pool) Go(f func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return false
	}
	p.running.Go(f)
	return true
}

// Life ends at Close.
func (p *Pool) Life() context.Context { return p.life }

func (p *Pool) expire() {
	for {
		select {
		case <-time.After(idleFor):
			p.closeIdle(idleFor)
		case <-p.life.Done():
			return
		}
	}
}

func (p *Pool) closeIdle(age time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 && time.Since(p.idle[0].since) >= age {
		p.closeOldestLocked()
	}
	maps.DeleteFunc(p.shunned, func(_ string, until time.Time) bool { return time.Now().After(until) })
}

func (p *Pool) closeOldestLocked() {
	_ = p.idle[0].Close()
	p.idle = slices.Delete(p.idle, 0, 1)
}

func (p *Pool) take(address string) *transfer.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, c := range slices.Backward(p.idle) {
		if c.address == address {
			p.idle = slices.Delete(p.idle, i, i+1)
			return c.Conn
		}
	}
	return nil
}

func (p *Pool) put(address string, c *transfer.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle = append(p.idle, idleConn{c, address, time.Now()}); len(p.idle) > maxIdle || p.life.Err() != nil {
		p.closeOldestLocked()
	}
}

// Shun makes readers ask the node last for a while.
func (p *Pool) Shun(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shunned[address] = time.Now().Add(shunFor)
}

func (p *Pool) doubts(at *wire.Location) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	until, ok := p.shunned[at.GetAddress()]
	return at.GetSilent() || ok && time.Now().Before(until)
}

// Dial opens a connection that is not the pool's. It is never piped, as long writes are quicker over TCP.
func (p *Pool) Dial(ctx context.Context, address string) (*transfer.Conn, error) {
	return dial(ctx, p.endpoint, address)
}

func dial(ctx context.Context, from rpc.Endpoint, address string) (*transfer.Conn, error) {
	c, err := from.Dial(ctx, address, transfer.Channel)
	if err != nil {
		return nil, err
	}
	return transfer.NewConn(c), nil
}

// askIdle sends a request on an idle connection, or returns nil.
func (p *Pool) askIdle(address string, r transfer.Request) *transfer.Conn {
	c := p.take(address)
	if c != nil && c.Ask(r, nil) != nil {
		_ = c.Close()
		return nil
	}
	return c
}

func (p *Pool) call(ctx context.Context, address string, r transfer.Request, into []byte) error {
	return p.finish(ctx, address, p.askIdle(address, r), r, into)
}

// finish completes a call that askIdle has begun, or failed to.
func (p *Pool) finish(ctx context.Context, address string, asked *transfer.Conn, r transfer.Request, into []byte) error {
	// An idle connection may predate the node's restart, so its failure proves nothing.
	if asked != nil {
		if refusal, err := p.answerOn(ctx, address, asked, into); err == nil {
			return refusal
		}
	}
	if err := ctx.Err(); err != nil {
		return errs.Unavailable.Errorf("no answer from %s in time", address)
	}
	c, err := dial(ctx, p.endpoint.Piped(rpc.WidePipe), address)
	if err != nil {
		// Not wrapped: a timeout here must not look like the caller's own.
		return errs.Unavailable.Errorf("%s", err.Error())
	}
	_ = c.Ask(r, nil) // the answer meets the same failure
	refusal, err := p.answerOn(ctx, address, c, into)
	if err != nil {
		return errs.Unavailable.Errorf("no answer from %s: %w", address, err)
	}
	return refusal
}

func (p *Pool) answerOn(ctx context.Context, address string, c *transfer.Conn, into []byte) (refusal, err error) {
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	refusal, err = c.Answer(into)
	// A connection that is denied may be from before this host's bundle changed its name.
	if stop() && err == nil && !errors.Is(refusal, errs.Denied) {
		p.put(address, c)
	} else {
		_ = c.Close()
	}
	return refusal, err
}

// Shard returns up to chunk.MaxRun verified frames from one location. It fails
// with errs.NotFound if the node has no such shard or the block has been shortened,
// and with errs.Corrupt.
func (p *Pool) Shard(ctx context.Context, b *wire.Block, at *wire.Location, span chunk.Span) (*chunk.Buffer, error) {
	r := p.request(b, at, span)
	return p.receive(ctx, b, at, r, p.askIdle(at.GetAddress(), r))
}

func (p *Pool) request(b *wire.Block, at *wire.Location, span chunk.Span) transfer.Request {
	r := transfer.Request{
		Op:         transfer.Read,
		Block:      ids.Block(b.GetId()),
		Column:     ids.Column(at.GetColumn()),
		Replica:    b.GetLayout().Value().Replicated(),
		Span:       span,
		Generation: ids.Generation(b.GetGeneration()),
	}
	copy(r.Token[:], p.token(b))
	return r
}

// receive is the rest of Shard, after askIdle.
func (p *Pool) receive(ctx context.Context, b *wire.Block, at *wire.Location, r transfer.Request, asked *transfer.Conn) (*chunk.Buffer, error) {
	buffer := chunk.NewBuffer(r.Span.Len())
	err := p.finish(ctx, at.GetAddress(), asked, r, buffer.Frames)
	if errors.Is(err, errs.Lapsed) && p.Renew != nil && p.renew(ctx, r.Block) {
		copy(r.Token[:], p.token(b))
		err = p.call(ctx, at.GetAddress(), r, buffer.Frames)
	}
	if err == nil {
		if err = r.Key().Check(r.Span.From, buffer.Frames); err == nil {
			return buffer, nil
		}
		p.report(at, r, err)
	} else if errors.Is(err, errs.Unavailable) && ctx.Err() == nil {
		p.Shun(at.GetAddress())
	}
	buffer.Free()
	return nil, err
}

func (p *Pool) token(b *wire.Block) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if token := p.renewed[ids.Block(b.GetId())]; token != nil {
		return token
	}
	return b.GetToken()
}

func (p *Pool) renew(ctx context.Context, block ids.Block) bool {
	token, err := p.Renew(ctx, block)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.renewed) >= maxRenewed {
		clear(p.renewed)
	}
	p.renewed[block] = token
	return err == nil
}

// report has the node look for itself, since the damage may have come in transit.
func (p *Pool) report(at *wire.Location, r transfer.Request, damage error) {
	key := report{at.GetAddress(), r.Block}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reports[key] || len(p.reports) >= maxReports || p.life.Err() != nil {
		return
	}
	p.reports[key] = true
	p.running.Go(func() {
		p.warnings.Do(func() { p.log.Warn("read a damaged shard", "node", at.GetNode(), "error", damage) })
		// It outlives Close briefly, so that a short-lived reader's report arrives.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		r.Op = transfer.Check
		_ = p.call(ctx, key.address, r, nil) // the scrubber finds what this misses
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.reports, key)
	})
}
