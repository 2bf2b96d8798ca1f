// Package pool turns bytes into synced ranges of a session's open blocks.
//
// It keeps one block open for each kind of write, allocates the next ahead of
// need, and seals a block that is full, idle or has failed. Every failure has
// one cure: the bytes go again to a new block on other nodes. They do so
// early if a node is only slow, and the first to finish counts. A block is sealed
// while a Stored that names it is outstanding only if the next block is long in coming.
package pool

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// retryPause spaces out the attempts of a write that keeps failing.
	retryPause = 20 * time.Millisecond
	// fullAttempts is how often DataNodes may refuse one write for lack of space.
	fullAttempts = 8
)

// Kind says which blocks a write may share.
type Kind struct {
	// Policy is the file's layout; zero means the cluster's default.
	Policy ids.Layout
	// Volume is the file's. No block is for two.
	Volume ids.Volume
	// Packed asks for a replicated block, for small writes.
	Packed bool
	// Reclaims is for a copy that frees space; see wire.AllocateRequest.
	Reclaims bool
	// Beside is for the end of a block that is being shortened; see there too.
	Beside ids.Block
}

// Pool holds open blocks. It is safe for concurrent use.
type Pool struct {
	blocks     *blocks.Client
	sealIdle   time.Duration
	log        *slog.Logger
	life       context.Context
	end        context.CancelFunc
	running    sync.WaitGroup
	spare      *rate.Limiter // the bytes that may be written twice
	background bool
	asOf       ids.Txid

	mu       sync.Mutex
	lanes    map[laneKey]*lane
	open     map[*block]bool
	suspects map[ids.Node]suspect
	probes   map[ids.Node]*probe
}

// New returns a pool that seals blocks unused for sealIdle. Close it.
func New(client *blocks.Client, sealIdle time.Duration, log *slog.Logger) *Pool {
	p := &Pool{
		blocks: client, sealIdle: sealIdle, log: log, spare: rate.NewLimiter(spareRate, spareBurst),
		lanes: map[laneKey]*lane{}, open: map[*block]bool{}, suspects: map[ids.Node]suspect{}, probes: map[ids.Node]*probe{},
	}
	p.life, p.end = context.WithCancel(context.Background())
	p.running.Go(p.sweep)
	return p
}

// Patient makes writes wait for a slow node until it fails, for work in the background
// that has no use for a narrower block. Call it before any write. It returns p.
func (p *Pool) Patient() *Pool {
	p.spare, p.background = rate.NewLimiter(0, 0), true
	return p
}

// AsOf says that the bytes to come were in their volumes at a txid, and may not be by now. Call it before any write. It returns p.
func (p *Pool) AsOf(txid ids.Txid) *Pool {
	p.asOf = txid
	return p
}

// Close drops the open blocks, which the end of their session seals.
func (p *Pool) Close() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.running.Wait()
	p.mu.Lock()
	open := slices.Collect(maps.Keys(p.open))
	p.mu.Unlock()
	for _, b := range open {
		b.writer.Close()
	}
}

// Part is a synced range of a block.
type Part struct {
	Block          *wire.Block
	Offset, Length int64
}

// End is what a commit that names the part must say of its block.
func (p Part) End() *wire.BlockEnd {
	length := wholeStripes(p.Offset+p.Length, p.Block.Layout.Value())
	return &wire.BlockEnd{Block: p.Block.Id, Generation: p.Block.Generation, Length: length}
}

func wholeStripes(n int64, l ids.Layout) int64 {
	return (n + l.StripeSize() - 1) / l.StripeSize() * l.StripeSize()
}

// Stored says where one write's bytes lie.
type Stored struct {
	// Parts hold the bytes in order.
	Parts []Part
	pool  *Pool
	held  []*block
}

// Done takes the answer to the commit that named the parts, or the reason why
// there will be none. After errs.Sealed the blocks take no more writes.
func (s *Stored) Done(answer error) {
	for _, b := range s.held {
		s.pool.release(b, errors.Is(answer, errs.Sealed))
	}
	s.held = nil
}

// Stripe is the length that a write of this kind should be a multiple of, to
// waste no space.
func (p *Pool) Stripe(s *session.Session, kind Kind) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.lanes[laneKey{session: s, kind: kind}]; l != nil && len(l.ready) > 0 {
		return l.ready[0].layout.StripeSize()
	}
	return laneKey{session: s, kind: kind}.policy().StripeSize()
}

// Store writes the concatenation of data and syncs it, waiting through any
// outage. It keeps no hold on data. The caller must call Done on the result.
func (p *Pool) Store(ctx context.Context, s *session.Session, kind Kind, data [][]byte) (*Stored, error) {
	var left int64
	for _, d := range data {
		left += int64(len(d))
	}
	stored := &Stored{pool: p}
	for failures, full := 0, 0; left > 0; {
		b, n, err := p.reserve(ctx, laneKey{session: s, kind: kind}, left)
		if err != nil {
			stored.Done(err)
			return nil, err
		}
		done, err := p.write(ctx, b, data, n)
		if err == nil {
			p.clear(done.block)
			stored.Parts = append(stored.Parts, Part{done.block.Block, done.offset, done.length})
			stored.held = append(stored.held, done.block)
			_, data = split(data, done.length)
			left -= done.length
			continue
		}
		p.blame(b, err)
		p.release(b, true)
		if kind.Beside != 0 { // no other nodes will do
			stored.Done(err)
			return nil, errs.NoSpace.Errorf("the nodes of block %d take no copy: %w", kind.Beside, err)
		}
		if errors.Is(err, errs.NoSpace) {
			if full++; full == fullAttempts {
				stored.Done(err)
				return nil, errs.NoSpace.Errorf("the DataNodes are full: %w", err)
			}
		}
		select {
		case <-time.After(time.Duration(min(failures, 25)) * retryPause):
		case <-ctx.Done():
		}
		failures++
	}
	return stored, nil
}

// split divides data after n bytes, leaving it unchanged.
func split(data [][]byte, n int64) (head, rest [][]byte) {
	for i, d := range data {
		if n < int64(len(d)) {
			return append(data[:i:i], d[:n]), append([][]byte{d[n:]}, data[i+1:]...)
		}
		n -= int64(len(d))
	}
	return data, nil
}
