// Package active serves clients for one epoch.
//
// A Term only wires the parts and runs their periodic work. Package pipeline orders and
// journals the changes, package sessions keeps sessions, leases and locks, package
// callbacks keeps caches true, and service.go gives each declared call its handler. All that a term keeps in memory can be lost: the
// next one starts from the store.
//
// The order of locks is the pipeline's, then those of one other part: the sessions, the
// callbacks, the block map, wants or stagedFiles.
package active

import (
	"cmp"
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
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/callbacks"
	"github.com/steadfs/steadfs/metadata/internal/meter"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/sessions"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// Journal is the journal's health. See journal.Quorum.
type Journal interface {
	Reachable() error
	Full() error
}

// NameNode is what outlives a term.
type NameNode struct {
	Name    ids.Node
	Config  *config.Config
	Log     *slog.Logger
	Store   *store.Store
	Blocks  *blockmap.Map
	Journal Journal
	// Apply is Store.ApplyDecoded, watched for stalls.
	Apply func(records []journal.Record, decoded []*store.Record, observe func(ids.Txid, *store.Record)) error
	// History is fed by Apply.
	History *callbacks.History
	// LeftBehind lists the NameNodes that the journal was trimmed past.
	LeftBehind func() []string
	// NotUpgraded lists the NameNodes that keep the feature level from rising.
	NotUpgraded func() []string
	// RefuseGrowth fails while the NameNode's disk has room only for removals.
	RefuseGrowth func() error
	// Voting is the writer's JournalNodes.
	Voting Voting
	// Standbys lists the NameNodes that could take over.
	Standbys func(context.Context) []ids.Node
}

// parts is what the handlers share.
type parts struct {
	NameNode
	epoch     ids.Epoch
	policy    ids.Layout
	pipeline  *pipeline.Pipeline
	sessions  *sessions.Table
	callbacks *callbacks.Table
	warden    *blockmap.Warden
	yielding  yielding
	wants     wants
	// recalling counts the calls for whose sake no client may have a directory exclusively.
	recalling atomic.Int32
	meter     *meter.Meter
}

func (p *parts) roomToGrow() error { return cmp.Or(p.Journal.Full(), p.RefuseGrowth()) }

// sign adds the caller's token to a block. Tokens are never journaled, so a call
// that is sent again gets a fresh one.
func (p *parts) sign(ctx context.Context, b *wire.Block, access credentials.Access) *wire.Block {
	b.Token = rpc.PeerOf(ctx).Token(ids.Block(b.Id), access, p.Config.Security.TokenLifetime.Duration)
	return b
}

// Term is one epoch's service.
type Term struct {
	parts      *parts
	files      *files
	admin      *admin
	compaction *compaction
	members    *members
	volumes    *volumes
	// clock times sessions. It runs only while the term can serve.
	clock   stopwatch.Stopwatch
	running sync.WaitGroup
}

// Start takes over from a store that has applied the writer's opening record, and
// returns once the term may serve. The term ends with ctx. Call Stop.
func Start(ctx context.Context, node NameNode, writer pipeline.Writer) (t *Term, err error) {
	p, staged := &parts{NameNode: node, epoch: writer.Epoch(), meter: meter.New(), policy: node.Config.Storage.Layout.Layout}, new(stagedFiles)
	chores := &upkeep{p}
	t = &Term{parts: p, files: &files{p, staged}, admin: &admin{p, chores, newCallCounts()}, compaction: &compaction{parts: p, staged: staged}}
	t.volumes = &volumes{parts: p}
	t.members = &members{parts: p}
	if p.callbacks, err = p.inheritCallbacks(writer.Start()); err != nil {
		return nil, err
	}
	p.pipeline, err = pipeline.Start(ctx, pipeline.Parts{
		Store: node.Store, Writer: writer, Policy: p.policy, Callbacks: p.callbacks,
		Apply: func(records []journal.Record, decoded []*store.Record) error {
			return node.Apply(records, decoded, t.observe)
		},
	})
	if err != nil {
		return nil, err
	}
	p.sessions, p.warden = sessions.New(p.pipeline, node.Config.Leases, &t.clock, node.Log), node.Blocks.Watch(p.epoch)
	err = p.pipeline.Background("BeginTerm", func(tx *state.Tx) error {
		tx.BeginTerm(p.epoch, p.Name)
		return tx.MakeRoot(uint32(os.Getuid()), uint32(os.Getgid()))
	})
	if err = errors.Join(err, chores.registerDataNodes(), chores.learnMaintenance(), p.pipeline.Confirm(p.pipeline.Life())); err != nil {
		p.pipeline.End(err)
		t.Stop()
		return nil, t.Err()
	}
	heartbeat, softLimit := node.Config.Storage.Heartbeat.Duration, node.Config.Leases.SoftLimit.Duration
	t.clock.Wind(stopwatch.Period(node.Config))
	t.running.Go(p.countDown)
	t.every(stopwatch.Period(node.Config), t.wind)
	t.every(heartbeat/2, chores.keepBlocks)
	t.every(heartbeat, chores.registerDataNodes)
	t.every(heartbeat, t.members.tend)
	t.every(heartbeat, chores.learnMaintenance)
	t.every(trimEventsEvery, chores.trimEvents)
	t.every(softLimit/20, p.sessions.Expire)
	t.every(softLimit/20, p.sweepCallbacks)
	t.every(softLimit/20, chores.reclaim)
	t.every(softLimit/20, chores.finishDeferred)
	t.every(softLimit/20, t.volumes.resumeMove)
	t.every(softLimit/20, t.volumes.release)
	t.every(time.Second, t.volumes.tend)
	t.every(heartbeat, p.yield)
	return t, nil
}

// Done is closed when the term has ended.
func (t *Term) Done() <-chan struct{} { return t.parts.pipeline.Life().Done() }

// Err says why the term ended.
func (t *Term) Err() error { return context.Cause(t.parts.pipeline.Life()) }

// Stop ends the term. Once it returns, the term applies nothing.
func (t *Term) Stop() {
	t.parts.pipeline.End(context.Canceled)
	t.parts.warden.Stop()
	t.running.Wait()
	t.parts.pipeline.Stop()
}

// every repeats work, whose failure ends the term.
func (t *Term) every(period time.Duration, work func() error) {
	p := t.parts.pipeline
	t.running.Go(func() {
		for pace.Sleep(p.Life(), pace.Next(period)) {
			if err := work(); err != nil && !errors.Is(err, errs.Overloaded) {
				p.End(err)
			}
		}
	})
}

// wind runs the sessions' clock only while a holder could commit and renew.
func (t *Term) wind() error {
	p := t.parts
	if p.Journal.Reachable() == nil && p.pipeline.Delay() <= p.Config.Leases.SoftLimit.Duration/10 {
		t.clock.Wind(stopwatch.Period(p.Config))
	}
	return nil
}

// observe is told of each record that has been applied.
func (t *Term) observe(txid ids.Txid, record *store.Record) {
	for _, w := range record.Writes {
		t.observeWrite(txid, w)
	}
}

func (t *Term) observeWrite(txid ids.Txid, w *store.Write) {
	switch table, number := state.ParseKey(w.Key); table {
	case state.BlockTable:
		t.parts.warden.Changed(ids.Block(number))
		t.compaction.distinct.Delete(number)
	case state.OpenBlockTable:
		t.parts.warden.Sealed(ids.Block(number))
	case state.LeaseTable, state.LockTable:
		if table == state.LeaseTable && w.Delete {
			t.parts.callbacks.Released(ids.Inode(number), txid)
		}
		t.parts.sessions.Changed(ids.Inode(number))
	}
}
