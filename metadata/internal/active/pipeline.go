package active

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// maxInFlight bounds the bytes of records that are not yet applied.
const maxInFlight = 32<<20 - journal.MaxRecord

// pipeline carries write sets from the overlay, through the journal, to the store.
type pipeline struct {
	// mu makes mutations run one at a time, and guards the rest.
	mu      sync.Mutex
	overlay *store.Overlay
	last    ids.Txid
	flying  []flight
	bytes   int
	// long holds the calls that are between two of their records.
	long map[callID]*operation
}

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
	name string
	call callID
	run  func(*state.Tx) error
}

func (p *pipeline) init(overlay *store.Overlay, last ids.Txid) {
	p.overlay, p.last, p.long = overlay, last, map[callID]*operation{}
}

// mutate runs an operation to its end, whether or not its caller stays.
func (t *Term) mutate(op *operation) error {
	for {
		applied, wrote, err := t.step(op)
		if applied != nil {
			select {
			case <-applied:
			case <-t.life.Done():
				return t.over()
			}
		}
		if errors.Is(err, state.ErrAgain) {
			continue
		}
		if !wrote && op.call != (callID{}) { // no commit vouches for the answer
			return cmp.Or(t.confirm(t.life), err)
		}
		return err
	}
}

// background runs an operation that no session asked for.
func (t *Term) background(name string, run func(*state.Tx) error) error {
	return t.mutate(&operation{name: name, run: run})
}

// step makes one record. applied, unless nil, is closed once all that the step saw
// or wrote is in the store.
func (t *Term) step(op *operation) (applied <-chan struct{}, wrote bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil {
		return nil, false, t.over()
	}
	// Two copies of a long call must not interleave: one would undo the other's part.
	if first := t.long[op.call]; first != nil && first != op {
		return nil, false, errs.Overloaded.Errorf("the call is still running")
	}
	delete(t.long, op.call)
	if t.bytes >= maxInFlight {
		return nil, false, errs.Overloaded.Errorf("%d bytes are waiting for the journal", t.bytes)
	}
	now, txn := time.Now(), t.overlay.Begin(t.last+1)
	tx := state.Begin(txn, t.last+1, now, t.policy)
	err = op.run(tx)
	if again := errors.Is(err, state.ErrAgain); err != nil && !again {
		tx.Undo()
	} else if again && op.call != (callID{}) {
		t.long[op.call] = op
	}
	tx.Flush()
	failure := txn.Err()
	if wrote = txn.Len() > 0; wrote && failure == nil {
		failure = t.append(&store.Record{
			Format: store.Format, Operation: op.name, Session: uint64(op.call.session), Sequence: op.call.sequence,
			UnixNanos: now.UnixNano(), Writes: txn.Writes(),
		})
		if errors.Is(failure, errs.TooBig) {
			txn.Undo()
			delete(t.long, op.call)
			return nil, false, failure
		}
		txn.Keep()
	}
	if failure != nil {
		t.end(failure)
		return nil, false, t.over()
	}
	if len(t.flying) > 0 {
		applied = t.flying[len(t.flying)-1].applied
	}
	return applied, wrote, err
}

func (t *Term) append(record *store.Record) error {
	data, err := proto.Marshal(record)
	if err != nil {
		return err
	}
	txid, err := t.writer.Append(data)
	if err != nil {
		return err
	}
	if t.last++; txid != t.last {
		return errs.Internal.Errorf("the journal gave txid %d where %d was due", txid, t.last)
	}
	t.flying = append(t.flying, flight{journal.Record{Txid: txid, Epoch: t.writer.Epoch(), Data: data}, time.Now(), make(chan struct{})})
	t.bytes += len(data)
	return nil
}

// stuck reports whether changes are being held up, as by stalled JournalNodes.
func (t *Term) stuck() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.flying) > 0 && time.Since(t.flying[0].sent) > t.softLimit()/10
}

// applyCommitted moves records into the store as the journal commits them.
func (t *Term) applyCommitted() error {
	var records []journal.Record
	for applied := t.writer.Start(); ; {
		committed, err := t.writer.Committed(t.life, applied)
		if err != nil {
			return err
		}
		count := int(committed - applied)
		records = records[:0]
		t.mu.Lock()
		for _, f := range t.flying[:count] {
			records = append(records, f.Record)
		}
		t.mu.Unlock()
		if err := t.Apply(records, t.observe); err != nil {
			return err
		}
		applied = committed
		t.mu.Lock()
		t.overlay.Retire(applied)
		for _, f := range t.flying[:count] {
			t.bytes -= len(f.Data)
			close(f.applied)
		}
		t.flying = slices.Delete(t.flying, 0, count)
		t.mu.Unlock()
	}
}

// once runs a session's mutation exactly once.
func once[Reply any](t *Term, name string, call *wire.Call, run func(*state.Tx) (*Reply, error)) (*Reply, error) {
	var result *state.Result
	err := t.mutate(&operation{name, callID{ids.Session(call.GetSession()), call.GetSequence()}, func(tx *state.Tx) (err error) {
		result, err = tx.Once(call, func() (proto.Message, error) {
			reply, err := run(tx)
			return any(reply).(proto.Message), err
		})
		return err
	}})
	if err != nil {
		return nil, err
	}
	reply := new(Reply)
	return reply, result.Into(any(reply).(proto.Message))
}

// command runs a mutation that may safely run twice, for a caller with no session.
func command[Reply any](ctx context.Context, t *Term, name string, run func(*state.Tx) (*Reply, error)) (reply *Reply, err error) {
	err = t.background(name, func(tx *state.Tx) (err error) {
		reply, err = run(tx)
		return err
	})
	return reply, cmp.Or(t.confirm(ctx), err)
}
