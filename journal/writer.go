package journal

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/seat"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
	"github.com/steadfs/steadfs/journal/internal/signal"
)

const (
	// maxUncommitted bounds the records waiting for a majority.
	maxUncommitted = 128 << 20
	// maxRetained bounds the committed records kept in memory for a slow node,
	// which gets older ones from the other nodes.
	maxRetained = 16 << 20
)

// Writer appends to the journal for one epoch. It is safe for concurrent use.
type Writer struct {
	quorum   *panel
	epoch    ids.Epoch
	start    ids.Txid
	serveAt  time.Time  // when every earlier writer's confirmation has run out
	replicas []*replica // the voters, then the learners
	life     context.Context
	end      context.CancelCauseFunc
	running  sync.WaitGroup

	mu          sync.Mutex
	base        record.Position // the record before window
	window      []record.Record
	commit      ids.Txid // zero until the opening record is committed
	uncommitted int      // bytes of window above commit
	retained    int      // the other bytes of window
	committed   signal.Signal
	progress    int // counts the runs that nodes have taken
	wanted, own ids.Txid
	confirmedAt uptime.Time // a majority has been asked since, and had promised nothing higher
	confirmed   signal.Signal
}

func (q *panel) newWriter(v victory, checkpoint ids.Txid) (*Writer, error) {
	w := &Writer{quorum: q, epoch: v.epoch, start: v.last.Txid + 1, serveAt: v.won.Add(v.promised.stillConfirmed()), base: v.last, own: checkpoint}
	w.life, w.end = context.WithCancelCause(context.Background())
	for i, p := range q.all {
		r := &replica{writer: w, peer: p, learner: i >= len(q.peers), mends: v.losses[i], after: v.last.Txid, wake: make(chan struct{}, 1)}
		if !r.learner && v.promised[i].Counts() {
			r.markLocked(0)
		} else if m := slices.IndexFunc(v.marks, func(m *protocol.Mark) bool { return m.Node == p.name }); m >= 0 {
			r.mark = v.marks[m]
		}
		w.replicas = append(w.replicas, r)
	}
	w.pushLocked(nil)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.life.Err() != nil {
		return nil, errClosed
	}
	q.writers[w] = true
	w.running.Go(func() {
		select {
		case <-q.sitting.Done():
			if cause := context.Cause(q.sitting); errors.Is(cause, errs.Fenced) || errors.Is(cause, ErrRenew) {
				w.end(cause)
			}
		case <-w.life.Done():
		}
	})
	for _, r := range w.replicas {
		w.running.Go(r.run)
	}
	w.running.Go(w.review)
	return w, nil
}

// open waits for the opening record to commit, as long as that gets closer.
func (w *Writer) open(ctx context.Context, patience time.Duration) bool {
	for before := 0; ; {
		step, cancel := context.WithTimeout(ctx, patience)
		_, err := w.Committed(step, 0)
		cancel()
		w.mu.Lock()
		progress := w.progress
		w.mu.Unlock()
		if err == nil || ctx.Err() != nil || progress == before {
			return err == nil
		}
		before = progress
	}
}

// Epoch is the writer's epoch.
func (w *Writer) Epoch() ids.Epoch { return w.epoch }

// Start is the txid of the record that opened the epoch.
func (w *Writer) Start() ids.Txid { return w.start }

// Append queues a copy of data and returns its txid, without waiting. Txids are
// consecutive from Start+1. The caller bounds what is uncommitted; past 128 MiB
// it gets errs.Overloaded.
func (w *Writer) Append(data []byte) (ids.Txid, error) {
	if len(data) == 0 {
		return 0, errs.Invalid.Errorf("a journal record cannot be empty")
	}
	if len(data) > MaxRecord {
		return 0, errs.TooBig.Errorf("a journal record of %d bytes is over the limit of %d", len(data), MaxRecord)
	}
	if err := w.Err(); err != nil {
		return 0, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.uncommitted+len(data) > maxUncommitted {
		return 0, errs.Overloaded.Errorf("%d bytes are already waiting for the JournalNodes", w.uncommitted)
	}
	w.pushLocked(data)
	return w.lastLocked(), nil
}

func (w *Writer) pushLocked(data []byte) {
	r := record.New(record.Position{Txid: w.lastLocked() + 1, Epoch: w.epoch}, data)
	w.window = append(w.window, r)
	w.uncommitted += len(r)
	w.wakeReplicas()
}

func (w *Writer) lastLocked() ids.Txid { return w.base.Txid + ids.Txid(len(w.window)) }

func (w *Writer) voters() []*replica { return w.replicas[:len(w.quorum.peers)] }

func (w *Writer) wakeReplicas() {
	for _, r := range w.replicas {
		nudge(r.wake)
	}
}

// Committed returns the commit mark once it is above after. If the writer ends
// first, the later records may or may not be part of the history.
func (w *Writer) Committed(ctx context.Context, after ids.Txid) (ids.Txid, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.commit <= after {
		if err := w.awaitLocked(ctx, &w.committed); err != nil && w.commit <= after {
			return 0, err
		}
	}
	return w.commit, nil
}

// awaitLocked releases the mutex while it waits.
func (w *Writer) awaitLocked(ctx context.Context, s *signal.Signal) error {
	changed := s.Wait()
	w.mu.Unlock()
	defer w.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-w.life.Done():
		return w.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// advanceLocked moves the commit mark to what a majority has synced, and lets
// go of records that are no longer needed.
func (w *Writer) advanceLocked() {
	matched := make([]ids.Txid, 0, 8)
	for _, r := range w.voters() {
		matched = append(matched, r.matched)
	}
	slices.Sort(matched)
	// An earlier epoch's record can be on a majority and still be replaced,
	// until a record of this epoch follows it there.
	if commit := matched[(len(matched)-1)/2]; commit >= w.start && commit > w.commit {
		for _, r := range w.window[max(w.commit, w.base.Txid)-w.base.Txid : commit-w.base.Txid] {
			w.uncommitted, w.retained = w.uncommitted-len(r), w.retained+len(r)
		}
		w.commit = commit
		w.committed.Fire()
		seat.Leads.Count()
		now := time.Now()
		for _, r := range w.replicas {
			r.postponeLocked(now)
		}
		w.quorum.witness.SawCommitted(record.Position{Txid: commit, Epoch: w.epoch})
	}
	for w.base.Txid < w.commit && (w.base.Txid < matched[0] || w.retained > maxRetained) {
		w.base, w.retained = w.window[0].Position(), w.retained-len(w.window[0])
		w.window[0], w.window = nil, w.window[1:]
	}
}

// anchor is a record of this writer's log, at or above base, that some node holds.
func (w *Writer) anchor() record.Position {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.commit == 0 {
		return w.base
	}
	return record.Position{Txid: w.commit, Epoch: w.epoch}
}

// Trim lets the JournalNodes delete records below wanted, the lowest checkpoint
// of any NameNode; or below own, the caller's checkpoint, while they hold more
// than journal.cap. The newest journal.keep bytes stay, unless a disk is nearly full.
func (w *Writer) Trim(wanted, own ids.Txid) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.wanted != wanted || w.own != own {
		w.wanted, w.own = wanted, own
		for _, r := range w.replicas {
			r.remindLocked()
		}
	}
}

// Done is closed when the writer has ended.
func (w *Writer) Done() <-chan struct{} { return w.life.Done() }

// Err is nil until Done, then ErrRenew, or errs.Fenced if the writer was
// deposed or closed.
func (w *Writer) Err() error {
	if w.life.Err() == nil {
		return nil
	}
	return context.Cause(w.life)
}

// Close ends the writer and waits for its goroutines.
func (w *Writer) Close() {
	w.end(errs.Fenced.Errorf("epoch %d was closed", w.epoch))
	w.running.Wait()
	w.quorum.mu.Lock()
	defer w.quorum.mu.Unlock()
	delete(w.quorum.writers, w)
}
