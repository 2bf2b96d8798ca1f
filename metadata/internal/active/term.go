// Package active serves clients for one epoch.
//
// Mutations run one at a time against the store plus an overlay, and each yields
// a journal record. A mutation is answered, even with an error, only after all
// that it saw or wrote is applied. Reads use the store alone, and only after the
// journal has confirmed the epoch. All that a Term keeps in memory can be lost:
// the next one starts from the store and gives every session a fresh period.
package active

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// NameNode is what outlives a term.
type NameNode struct {
	Name   ids.Node
	Config *config.Config
	Log    *slog.Logger
	Store  *store.Store
	Blocks *blockmap.Map
	Quorum *journal.Quorum
	// Apply is Store.Apply, watched for stalls.
	Apply func(records []journal.Record, observe func(key []byte)) error
	// LeftBehind lists the NameNodes that the journal was trimmed past.
	LeftBehind func() []string
}

// Term is one epoch's service.
type Term struct {
	NameNode
	writer *journal.Writer
	keeper *blockmap.Keeper
	policy ids.Layout

	life    context.Context
	end     context.CancelCauseFunc
	running sync.WaitGroup

	pipeline
	safeMode atomic.Bool
	calls    atomic.Uint64
	// clock runs only while the term can serve.
	clock    stopwatch.Stopwatch
	sessions sessions
	waits    waits
	staged   stagedFiles
	distinct distinctCounts
}

// Start takes over from a store that has applied the writer's opening record, and
// returns once the term may serve. The term ends with ctx. Call Stop.
func Start(ctx context.Context, node NameNode, writer *journal.Writer) (*Term, error) {
	overlay, err := node.Store.Overlay()
	if err != nil {
		return nil, err
	}
	t := &Term{NameNode: node, writer: writer, keeper: node.Blocks.Keep(writer.Epoch()), policy: node.Config.Storage.Layout.Layout}
	t.life, t.end = context.WithCancelCause(ctx)
	t.init(overlay, writer.Start())
	t.sessions.known = map[ids.Session]*presence{}
	t.waits.init()
	t.spawn(t.applyCommitted)
	err = t.background("BeginTerm", func(tx *state.Tx) error {
		tx.BeginTerm(writer.Epoch(), t.Name)
		t.safeMode.Store(tx.View().Totals().SafeMode)
		return tx.MakeRoot(uint32(os.Getuid()), uint32(os.Getgid()))
	})
	if err = errors.Join(err, t.registerDataNodes(), t.confirm(t.life)); err != nil {
		t.end(err)
		t.Stop()
		return nil, t.Err()
	}
	t.clock.Wind(stopwatch.Period(t.Config))
	t.every(stopwatch.Period(t.Config), t.wind)
	t.every(t.Config.Storage.Heartbeat.Duration/4, t.keepBlocks)
	t.every(t.Config.Storage.Heartbeat.Duration, t.registerDataNodes)
	t.every(t.softLimit()/20, t.expireSessions)
	t.every(t.softLimit()/20, t.reclaim)
	t.every(t.softLimit()/20, t.finishDeferred)
	return t, nil
}

// Done is closed when the term has ended.
func (t *Term) Done() <-chan struct{} { return t.life.Done() }

// Err says why the term ended.
func (t *Term) Err() error { return context.Cause(t.life) }

// Stop ends the term and drops its overlay. Once it returns, the term applies nothing.
func (t *Term) Stop() {
	t.end(context.Canceled)
	t.keeper.Stop()
	t.running.Wait()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.overlay.Close()
}

func (t *Term) softLimit() time.Duration { return t.Config.Leases.SoftLimit.Duration }

func (t *Term) over() error {
	return errs.NotActive.Errorf("epoch %d is over: %s", t.writer.Epoch(), t.Err().Error())
}

// spawn runs work, whose failure ends the term.
func (t *Term) spawn(work func() error) { t.running.Go(func() { t.end(work()) }) }

func (t *Term) every(period time.Duration, work func() error) {
	t.spawn(func() error {
		for t.sleep(t.life, pace.Next(period), nil) {
			if err := work(); err != nil && !errors.Is(err, errs.Overloaded) {
				return err
			}
		}
		return nil
	})
}

// sleep waits for a time or for wake, and reports whether the caller should go on.
func (t *Term) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	case <-t.life.Done():
	}
	return ctx.Err() == nil && t.life.Err() == nil
}

// wind runs the leases' clock only while a holder could commit and renew.
func (t *Term) wind() error {
	if t.Quorum.Reachable() == nil && !t.stuck() {
		t.clock.Wind(stopwatch.Period(t.Config))
	}
	return nil
}

func (t *Term) confirm(ctx context.Context) error {
	err := t.writer.Confirm(ctx)
	if err != nil && ctx.Err() == nil {
		t.end(err)
	}
	if t.life.Err() != nil {
		return t.over()
	}
	return err
}

// peek runs look on the applied state, which may be stale.
func (t *Term) peek(look func(state.View) error) error {
	view, err := t.Store.View()
	if err != nil {
		return err
	}
	defer view.Close()
	err = look(state.View{Reader: view})
	if view.Err() != nil {
		t.end(view.Err())
		return t.over()
	}
	return err
}

// read answers a client from the applied state, which confirmation proves current.
func read[Reply any](ctx context.Context, t *Term, look func(state.View) (*Reply, error)) (reply *Reply, err error) {
	if err := t.confirm(ctx); err != nil {
		return nil, err
	}
	err = t.peek(func(v state.View) (err error) {
		reply, err = look(v)
		return err
	})
	return reply, err
}

// observe is told each key that has been applied.
func (t *Term) observe(key []byte) {
	switch table, number := state.ParseKey(key); table {
	case state.BlockTable:
		t.keeper.Changed(ids.Block(number))
		t.distinct.Delete(number)
	case state.OpenBlockTable:
		t.keeper.Sealed(ids.Block(number))
	case state.LeaseTable, state.LockTable:
		t.waits.signal(ids.Inode(number))
	}
}

var empty = new(wire.Empty)
