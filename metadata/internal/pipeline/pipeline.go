// Package pipeline carries one epoch's changes from the overlay, through the journal,
// to the store, and answers reads from the store.
//
// Changes run one at a time against the store plus an overlay of those in flight, and
// each yields one journal record. A change is answered, even with an error, only after
// all that it saw or wrote is applied, and its recalls are over. A read uses the store alone, and only after the
// journal has confirmed the epoch. Any failure of the journal or the store ends the
// pipeline for good.
//
// Pipeline.mu is held while a change runs, so it comes before every lock that a change
// takes. It is never held across a wait.
package pipeline

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/callbacks"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// maxInFlight bounds the bytes of records that are not yet applied.
const maxInFlight = 32<<20 - journal.MaxRecord

// Writer is the journal, as one epoch writes it. See journal.Writer.
type Writer interface {
	Epoch() ids.Epoch
	Start() ids.Txid
	Append(data []byte) (ids.Txid, error)
	Committed(ctx context.Context, after ids.Txid) (ids.Txid, error)
	Confirm(ctx context.Context) error
}

// Parts are what a pipeline joins.
type Parts struct {
	// Store has applied the writer's opening record.
	Store  *store.Store
	Writer Writer
	// Policy is the cluster's default layout.
	Policy ids.Layout
	// Apply puts committed records in the store.
	Apply func([]journal.Record) error
	// Callbacks is told of each record before it can be applied.
	Callbacks *callbacks.Table
}

// Pipeline is safe for concurrent use.
type Pipeline struct {
	parts    Parts
	life     context.Context
	end      context.CancelCauseFunc
	applying sync.WaitGroup

	mu      sync.Mutex
	overlay *store.Overlay
	last    ids.Txid
	level   uint32
	flying  []flight
	bytes   int
	// long holds the calls that are between two of their records.
	long map[callID]*operation
}

// flight is a record that is not yet applied.
type flight struct {
	journal.Record
	sent    time.Time
	applied chan struct{}
}

type callID struct {
	session  ids.Session
	sequence uint64
}

type operation struct {
	label string
	call  callID
	run   func(*state.Tx) error
	// txid is the state that its last step left, and change that step's recalls, if any.
	txid   ids.Txid
	change *callbacks.Change
}

// Start returns a pipeline that ends with ctx at the latest. Call Stop.
func Start(ctx context.Context, parts Parts) (*Pipeline, error) {
	overlay, err := parts.Store.Overlay()
	if err != nil {
		return nil, err
	}
	p := &Pipeline{parts: parts, overlay: overlay, last: parts.Writer.Start(), long: map[callID]*operation{}}
	p.life, p.end = context.WithCancelCause(ctx)
	p.applying.Go(func() { p.end(p.applyCommitted()) })
	return p, nil
}

// Life ends when the pipeline does, with the cause.
func (p *Pipeline) Life() context.Context { return p.life }

// End makes every call fail from now on.
func (p *Pipeline) End(cause error) { p.end(cause) }

// Stop ends the pipeline and drops its overlay. Once it returns, nothing more is applied.
func (p *Pipeline) Stop() {
	p.end(context.Canceled)
	p.applying.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.overlay.Close()
}

func (p *Pipeline) over() error {
	return errs.NotActive.Errorf("epoch %d is over: %s", p.parts.Writer.Epoch(), context.Cause(p.life).Error())
}

// Records counts those that the pipeline has written.
func (p *Pipeline) Records() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return uint64(p.last - p.parts.Writer.Start())
}

// Delay is how long the oldest record in flight has waited for the journal.
func (p *Pipeline) Delay() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.flying) == 0 {
		return 0
	}
	return time.Since(p.flying[0].sent)
}

// AwaitApplied returns once a record is in the store, if it is in flight, or when ctx ends.
func (p *Pipeline) AwaitApplied(ctx context.Context, txid ids.Txid) {
	p.mu.Lock()
	var applied chan struct{}
	if i := slices.IndexFunc(p.flying, func(f flight) bool { return f.Txid == txid }); i >= 0 {
		applied = p.flying[i].applied
	}
	p.mu.Unlock()
	if applied != nil {
		p.Sleep(ctx, math.MaxInt64, applied)
	}
}

// mutate runs an operation to its end, whether or not its caller stays.
func (p *Pipeline) mutate(op *operation) error {
	for {
		applied, wrote, err := p.step(op)
		if applied != nil {
			select {
			case <-applied:
			case <-p.life.Done():
				return p.over()
			}
		}
		if op.change != nil {
			if p.parts.Callbacks.Finish(p.life, op.change); p.life.Err() != nil {
				return p.over()
			}
		}
		if errors.Is(err, state.ErrAgain) {
			continue
		}
		if !wrote && op.call != (callID{}) { // no commit vouches for the answer
			return cmp.Or(p.Confirm(p.life), err)
		}
		return err
	}
}

// step makes one record. applied, unless nil, is closed once all that the step saw
// or wrote is in the store.
func (p *Pipeline) step(op *operation) (applied <-chan struct{}, wrote bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if op.change = nil; p.life.Err() != nil {
		return nil, false, p.over()
	}
	// Two copies of a long call must not interleave: one would undo the other's part.
	if first := p.long[op.call]; first != nil && first != op {
		return nil, false, errs.Overloaded.Errorf("the call is still running")
	}
	delete(p.long, op.call)
	if p.bytes >= maxInFlight {
		return nil, false, errs.Overloaded.Errorf("%d bytes are waiting for the journal", p.bytes)
	}
	now, txn := time.Now(), p.overlay.Begin(p.last+1)
	tx := state.Begin(txn, p.last+1, now, p.parts.Policy)
	err = op.run(tx)
	if again := errors.Is(err, state.ErrAgain); err != nil && !again {
		tx.Undo()
	} else if again && op.call != (callID{}) {
		p.long[op.call] = op
	}
	notices := tx.Flush()
	if p.level < wire.FeatureLevel {
		p.level = store.FormatOf(txn)
	}
	failure := txn.Err()
	if wrote = txn.Len() > 0; wrote && failure == nil {
		failure = p.appendLocked(&store.Record{
			Format: p.level, Operation: op.label, Session: uint64(op.call.session), Sequence: op.call.sequence,
			UnixNanos: now.UnixNano(), Writes: txn.Writes(), Notices: notices,
		})
		if errors.Is(failure, errs.TooBig) {
			txn.Undo()
			delete(p.long, op.call)
			return nil, false, failure
		}
		txn.Keep()
	}
	if failure != nil {
		p.end(failure)
		return nil, false, p.over()
	}
	if op.txid = p.last; wrote {
		op.change = p.parts.Callbacks.Register(p.last, op.call.session, notices)
	}
	if len(p.flying) > 0 {
		applied = p.flying[len(p.flying)-1].applied
	}
	return applied, wrote, err
}

func (p *Pipeline) appendLocked(record *store.Record) error {
	data, err := proto.Marshal(record)
	if err != nil {
		return err
	}
	txid, err := p.parts.Writer.Append(data)
	if err != nil {
		return err
	}
	if p.last++; txid != p.last {
		return errs.Internal.Errorf("the journal gave txid %d where %d was due", txid, p.last)
	}
	p.flying = append(p.flying, flight{journal.Record{Txid: txid, Epoch: p.parts.Writer.Epoch(), Data: data}, time.Now(), make(chan struct{})})
	p.bytes += len(data)
	return nil
}

// applyCommitted moves records into the store as the journal commits them.
func (p *Pipeline) applyCommitted() error {
	var records []journal.Record
	for applied := p.parts.Writer.Start(); ; {
		committed, err := p.parts.Writer.Committed(p.life, applied)
		if err != nil {
			return err
		}
		count := int(committed - applied)
		records = records[:0]
		p.mu.Lock()
		for _, f := range p.flying[:count] {
			records = append(records, f.Record)
		}
		p.mu.Unlock()
		if err := p.parts.Apply(records); err != nil {
			return err
		}
		applied = committed
		p.mu.Lock()
		p.overlay.Retire(applied)
		for _, f := range p.flying[:count] {
			p.bytes -= len(f.Data)
			close(f.applied)
		}
		p.flying = slices.Delete(p.flying, 0, count)
		p.mu.Unlock()
	}
}
