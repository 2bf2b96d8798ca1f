package journal

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
)

// LeadOptions says what a new writer knows and expects.
type LeadOptions struct {
	// Applied is the last txid that the caller has applied. A journal that ends
	// before it is errs.Corrupt, and so is a blank one unless Applied is zero.
	Applied ids.Txid
	// Succeeds, if set, makes Lead fail with errs.Fenced rather than take over
	// when an epoch above it was promised to someone else.
	Succeeds ids.Epoch
	// Restore starts a blank journal after Applied.
	Restore bool
	// AtLeast is the lowest epoch to take.
	AtLeast ids.Epoch
	// Checkpoint is the caller's own, as in Trim. JournalNodes with full disks may
	// have to trim for the takeover itself.
	Checkpoint ids.Txid
}

// A step of a takeover that makes no progress for this long starts it again
// with whichever nodes answer then. The wait doubles, so slow disks get through.
const (
	firstPatience = 500 * time.Millisecond
	mostPatience  = 16 * time.Second
)

// victory is what a takeover has found out by the time that it may write.
type victory struct {
	epoch ids.Epoch
	won   time.Time
	// last is the record that the opening one will follow.
	last     record.Position
	losses   []uint64
	promised answers
	// marks are what nodes acknowledged to earlier writers.
	marks []*protocol.Mark
}

// Lead takes a new epoch, recovers the journal and commits the epoch's opening
// record. It waits while there is no majority; a blank journal needs every
// JournalNode. ctx covers only the takeover.
func (q *Quorum) Lead(ctx context.Context, o LeadOptions) (w *Writer, err error) {
	err = q.whileSeated(ctx, func(ctx context.Context, seated *panel) (err error) {
		w, err = seated.win(ctx, o)
		return err
	})
	return w, err
}

func (q *panel) win(ctx context.Context, o LeadOptions) (*Writer, error) {
	var reported string
	for patience := firstPatience; ; {
		committed := q.witness.Committed()
		seen, err := q.survey(ctx, func(a answers) bool { return a.vouched() && o.reaches(a, committed) })
		if err == nil {
			if err := q.checkHolds(seen, committed); err != nil {
				return nil, err
			}
			began := time.Now()
			var w *Writer
			if w, err = q.takeOver(ctx, o, seen, patience); !errors.Is(err, errAgain) {
				return w, err
			}
			if time.Since(began) >= patience {
				patience = min(2*patience, mostPatience)
			}
		} else {
			q.mu.Lock()
			nodes := q.describeLocked()
			q.mu.Unlock()
			if nodes != reported && ctx.Err() == nil {
				q.log.Warn("waiting for enough JournalNodes to recover the journal", "nodes", nodes)
				reported = nodes
			}
		}
		if !pace.Sleep(ctx, rand.N(retryEvery)) { // at random, so that rivals fall out of step
			return nil, context.Cause(ctx)
		}
	}
}

// survey finds enough nodes to take over from, without disturbing any.
func (q *panel) survey(ctx context.Context, sure func(answers) bool) (answers, error) {
	return q.gatherWarily(ctx, 2*time.Second, func(a answers) bool { return a.recoverable() || a.unwritten() }, sure, q.getState)
}

// reaches reports whether the best of the logs has all that the caller knows of.
func (o LeadOptions) reaches(a answers, committed record.Position) bool {
	return a.best().Txid >= o.Applied && !a.best().Before(committed)
}

func (q *panel) takeOver(ctx context.Context, o LeadOptions, seen answers, patience time.Duration) (*Writer, error) {
	if _, err := o.adopt(seen); err != nil {
		return nil, err
	}
	format := !seen.recoverable()
	if format {
		// The same losses twice show that all were unwritten at one moment.
		again, err := q.survey(ctx, answers.complete)
		if err != nil || !again.unwritten() || !slices.EqualFunc(seen, again, func(a, b *protocol.State) bool { return a.Loss == b.Loss }) {
			return nil, errAgain
		}
		seen = again
	}
	epoch, losses, err := q.choose(o, seen)
	if err != nil {
		return nil, err
	}
	witnessed, committed := seen.witnessed().Seen(), q.witness.Committed()
	promised, err := q.gatherWarily(ctx, patience,
		func(a answers) bool { return a.recoverable() && (!format || a.complete()) },
		// If a node may be an old copy, the best log is awaited, though a majority has answered.
		func(a answers) bool { return o.reaches(a, committed) && (a.vouched() || !a.best().Before(seen.best())) },
		func(ctx context.Context, i int) (*protocol.State, error) {
			r := &protocol.PromiseRequest{
				Node: q.peers[i].name, Voters: string(q.voters), Number: q.number, Seen: witnessed, Epoch: uint64(epoch), Holder: q.holder, Succeeds: uint64(o.Succeeds),
			}
			if format {
				r.Format = losses[i]
			}
			state, err := protocol.Promise.Call(ctx, q.peers[i].link.Load().control, r)
			if err != nil {
				return nil, err
			}
			return state, q.vet(state)
		})
	if err != nil {
		return nil, err
	}
	won := time.Now()
	if err := q.verify(ctx, promised, patience); err != nil {
		return nil, err
	}
	// This may also mean that a rival has won since. The next survey tells.
	if q.witness.SawCommitted(promised.witnessed().Committed()); q.checkHolds(promised, q.witness.Committed()) != nil {
		return nil, errAgain
	}
	last, err := o.adopt(promised)
	if err != nil {
		return nil, err
	}
	w, err := q.newWriter(victory{epoch, won, last, losses, promised, slices.Concat(seen, promised).witnessed().Marks()}, o.Checkpoint)
	if err != nil {
		return nil, err
	}
	if !w.open(ctx, patience) {
		w.Close()
		return nil, errAgain
	}
	return w, nil
}

// adopt returns the record that the opening one will follow.
func (o LeadOptions) adopt(a answers) (record.Position, error) {
	switch last := a.best(); {
	case last.Txid >= o.Applied:
		return last, nil
	case last.Epoch != 0:
		return last, errs.Corrupt.Errorf("the journal ends at txid %d, but this NameNode has applied %d: "+
			"start any JournalNode that is down, put the journal's newer directories back, or empty them all and restore the metadata", last.Txid, o.Applied)
	case !o.Restore:
		return last, errs.Corrupt.Errorf("the journal is blank, but this NameNode has applied txid %d: "+
			"put the journal's directories back, or restore the metadata", o.Applied)
	}
	return record.Position{Txid: o.Applied}, nil
}

// choose picks an epoch, and notes the losses reported before it is taken.
func (q *panel) choose(o LeadOptions, seen answers) (ids.Epoch, []uint64, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	highest, losses := max(q.lastEpoch, o.Succeeds, q.witness.Committed().Epoch), make([]uint64, len(seen))
	for i, state := range seen {
		if state == nil {
			state = q.peers[i].state
		}
		promised := ids.Epoch(state.GetPromised())
		if promised == lastEpoch {
			return 0, nil, errMoved
		}
		if o.Succeeds != 0 && promised > o.Succeeds && state.Holder != q.holder {
			return 0, nil, errs.Fenced.Errorf("%s has promised epoch %d to another NameNode", q.peers[i].name, promised)
		}
		highest, losses[i] = max(highest, promised), state.GetLoss()
	}
	for _, learner := range q.all[len(q.peers):] {
		losses = append(losses, learner.state.GetLoss())
	}
	q.lastEpoch = max(highest+1, o.AtLeast)
	return q.lastEpoch, losses, nil
}

// verify checks that the promises all stood at one moment. Otherwise a node
// could promise, lose its disk and be rebuilt under a lower epoch before the
// next promise is given, and that epoch could go on committing.
func (q *panel) verify(ctx context.Context, promised answers, patience time.Duration) error {
	_, err := q.gather(ctx, patience, answers.recoverable, func(ctx context.Context, i int) (*protocol.State, error) {
		then := promised[i]
		if then == nil {
			return nil, errSilent
		}
		if !then.Counts() {
			return then, nil
		}
		now, err := q.getState(ctx, i)
		if err == nil && (!now.Counts() || now.Promised != then.Promised || now.Holder != then.Holder) {
			return nil, errs.Fenced
		}
		if err != nil {
			return nil, err
		}
		return then, nil
	})
	return err
}
