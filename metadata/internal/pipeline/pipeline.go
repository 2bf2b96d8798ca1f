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
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/codec"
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
	Apply func([]journal.Record, []*store.Record) error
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
	unused  state.Unused
	flying  []flight
	bytes   int
	// changes has the recalls of the present turn.
	changes []*callbacks.Change
	// long holds the calls that are between two of their records.
	long map[callID]*operation
}

// flight is a record that is not yet applied.
type flight struct {
	journal.Record
	decoded *store.Record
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
	// txid is the state that its last step left.
	txid ids.Txid
}

// Start returns a pipeline that ends with ctx at the latest. Call Stop.
func Start(ctx context.Context, parts Parts) (*Pipeline, error) {
	overlay, err := parts.Store.Overlay()
	if err != nil {
		return nil, err
	}
	p := &Pipeline{parts: parts, overlay: overlay, last: parts.Writer.Start(), unused: state.Unused{}, long: map[callID]*operation{}}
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
		var err error
		answered := p.inTurn(op.call != (callID{}), func() { err = p.stepLocked(op) })
		if answered != nil || !errors.Is(err, state.ErrAgain) {
			return cmp.Or(answered, err)
		}
	}
}

// inTurn runs steps with no other change between them, and journals their records together.
// It returns once they may be answered: all that they saw or wrote is applied, and their
// recalls are over. If they wrote nothing, confirm has the epoch vouch for them instead.
func (p *Pipeline) inTurn(confirm bool, steps func()) error {
	p.mu.Lock()
	if p.life.Err() != nil {
		p.mu.Unlock()
		return p.over()
	}
	before := len(p.flying)
	steps()
	for _, f := range p.flying[before:] {
		if txid, err := p.parts.Writer.Append(f.Data); err != nil {
			p.end(err)
			break
		} else if txid != f.Txid {
			p.end(errs.Internal.Errorf("the journal gave txid %d where %d was due", txid, f.Txid))
			break
		}
	}
	wrote, changes := len(p.flying) > before, p.changes
	var applied chan struct{}
	if p.changes = nil; len(p.flying) > 0 {
		applied = p.flying[len(p.flying)-1].applied
	}
	p.mu.Unlock()
	if wrote && p.parts.Store.HalfBacklog() {
		runtime.Gosched() // the records leave first, and the store works while the JournalNodes sync
		p.parts.Store.Settle()
	}
	if applied != nil {
		select {
		case <-applied:
		case <-p.life.Done():
		}
	}
	for _, change := range changes {
		p.parts.Callbacks.Finish(p.life, change)
	}
	switch {
	case p.life.Err() != nil:
		return p.over()
	case confirm && !wrote:
		return p.Confirm(p.life)
	}
	return nil
}

// stepLocked makes one record, unless the operation changes nothing.
func (p *Pipeline) stepLocked(op *operation) error {
	// Two copies of a long call must not interleave: one would undo the other's part.
	if first := p.long[op.call]; first != nil && first != op {
		return errs.Overloaded.Errorf("the call is still running")
	}
	delete(p.long, op.call)
	if p.bytes >= maxInFlight {
		return errs.Overloaded.Errorf("%d bytes are waiting for the journal", p.bytes)
	}
	now, txn := time.Now(), p.overlay.Begin(p.last+1)
	tx := state.Begin(txn, p.last+1, now, p.parts.Policy)
	tx.KnowUnused(p.unused)
	if p.level >= wire.LevelHolds {
		tx.KeepEvents(now)
	}
	err := op.run(tx)
	if err != nil && !errors.Is(err, state.ErrAgain) {
		tx.Undo()
	}
	notices := tx.Flush()
	if p.level < wire.FeatureLevel {
		p.level = store.FormatOf(txn)
	}
	if op.txid = p.last; txn.Len() == 0 && txn.Err() == nil {
		return err
	}
	record := &store.Record{
		Format: p.level, Operation: op.label, Session: uint64(op.call.session), Sequence: op.call.sequence,
		UnixNanos: now.UnixNano(), Writes: txn.Writes(), Notices: notices,
	}
	data, failure := codec.Marshal(record)
	if failure = cmp.Or(txn.Err(), failure); failure != nil {
		p.end(failure)
		return p.over()
	}
	if len(data) > journal.MaxRecord {
		txn.Undo()
		return errs.TooBig.Errorf("a journal record of %d bytes is over the limit of %d", len(data), journal.MaxRecord)
	}
	txn.Keep()
	p.last++
	op.txid, p.bytes = p.last, p.bytes+len(data)
	p.flying = append(p.flying, flight{journal.Record{Txid: p.last, Epoch: p.parts.Writer.Epoch(), Data: data}, record, now, make(chan struct{})})
	if change := p.parts.Callbacks.Register(p.last, op.call.session, notices); change != nil {
		p.changes = append(p.changes, change)
	}
	if errors.Is(err, state.ErrAgain) && op.call != (callID{}) {
		p.long[op.call] = op
	}
	return err
}

// applyCommitted moves records into the store as the journal commits them.
func (p *Pipeline) applyCommitted() error {
	var records []journal.Record
	var decoded []*store.Record
	for applied := p.parts.Writer.Start(); ; {
		committed, err := p.parts.Writer.Committed(p.life, applied)
		if err != nil {
			return err
		}
		count := int(committed - applied)
		records, decoded = records[:0], decoded[:0]
		p.mu.Lock()
		for _, f := range p.flying[:count] {
			records, decoded = append(records, f.Record), append(decoded, f.decoded)
		}
		p.mu.Unlock()
		if err := p.parts.Apply(records, decoded); err != nil {
			return err
		}
		applied = committed
		p.mu.Lock()
		for _, f := range p.flying[:count] {
			p.bytes -= len(f.Data)
			close(f.applied)
		}
		p.flying = slices.Delete(p.flying, 0, count)
		p.overlay.Retire(applied)
		p.mu.Unlock()
	}
}
