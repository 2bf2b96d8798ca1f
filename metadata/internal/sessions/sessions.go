// Package sessions keeps, for one epoch, what the journal does not say about sessions:
// when each was last heard, which leases are wanted back, and who waits for a lease or a lock.
//
// All of it can be lost. The next epoch gives every session a fresh period, and
// waiters ask again.
//
// The order of locks is the pipeline's, then lockQueues.mu, then one of Table.mu and waits.mu.
package sessions

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
)

// hold is the longest that a call waits for something to change.
const hold = time.Second

// Table is safe for concurrent use.
type Table struct {
	pipeline *pipeline.Pipeline
	limits   config.Leases
	// clock runs only while a holder could commit and renew.
	clock      *stopwatch.Stopwatch
	log        *slog.Logger
	waits      waits
	lockQueues lockQueues

	mu    sync.Mutex
	known map[ids.Session]*presence
}

// New returns a table that has heard from nobody.
func New(p *pipeline.Pipeline, limits config.Leases, clock *stopwatch.Stopwatch, log *slog.Logger) *Table {
	t := &Table{pipeline: p, limits: limits, clock: clock, log: log, known: map[ids.Session]*presence{}}
	t.waits.init()
	t.lockQueues.files = map[ids.Inode][]*locker{}
	return t
}

// Changed is told of each file whose lease or locks have changed in the store.
func (t *Table) Changed(inode ids.Inode) { t.waits.signal(inode) }

// presence is what has been heard from one session.
type presence struct {
	// owner is empty until it has been looked up.
	owner       string
	heard       time.Duration
	renewals    uint64
	orphansSeen ids.Txid
	recalls     map[ids.Inode]recall
	// poke ends the session's waiting Renew.
	poke chan struct{}
}

type recall struct {
	grant ids.Grant
	since time.Duration
}

// withPresence runs f, under the lock, on a session that the state has.
func (t *Table) withPresence(id ids.Session, f func(*presence)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.known[id]
	if p == nil {
		p = &presence{heard: t.clock.Now(), recalls: map[ids.Inode]recall{}, poke: make(chan struct{}, 1)}
		t.known[id] = p
	}
	f(p)
}

func (p *presence) wake() {
	select {
	case p.poke <- struct{}{}:
	default:
	}
}

func (t *Table) silence(id ids.Session) (d time.Duration) {
	t.withPresence(id, func(p *presence) { d = t.clock.Now() - p.heard })
	return d
}

// Lapsed reports whether a session loses what others ask for.
func (t *Table) Lapsed(id ids.Session) bool { return t.silence(id) >= t.limits.SoftLimit.Duration }

// Open answers wire.OpenSession.
func (t *Table) Open(ctx context.Context, info *wire.SessionInfo) (*wire.OpenSessionReply, error) {
	return pipeline.Command(ctx, t.pipeline, func(tx *state.Tx) (*wire.OpenSessionReply, error) {
		reply, err := tx.OpenSession(info)
		if err == nil {
			tx.BindSession(reply.Session, rpc.PeerOf(ctx).Name)
		}
		return reply, err
	})
}

// Close answers wire.CloseSession.
func (t *Table) Close(ctx context.Context, r *wire.SessionRequest) (*wire.Empty, error) {
	id := ids.Session(r.Call.GetSession())
	if _, err := pipeline.Read(ctx, t.pipeline, func(v state.View) (*state.Session, error) { return v.Session(id) }); err != nil {
		return nil, err
	}
	return new(wire.Empty), t.endSession("CloseSession", id)
}

func (t *Table) endSession(why string, id ids.Session) error {
	return t.pipeline.Background(why, func(tx *state.Tx) error { return tx.EndSession(id) })
}

// Renew answers wire.Renew.
func (t *Table) Renew(ctx context.Context, r *wire.RenewRequest) (*wire.RenewReply, error) {
	id := ids.Session(r.Session)
	var poke <-chan struct{}
	var backlog bool
	answer := func(v state.View) (*wire.RenewReply, error) {
		s, err := v.Session(id)
		if err != nil {
			return nil, err
		}
		orphans, until := v.OrphansIn(rpc.PeerOf(ctx).Volumes, ids.Txid(r.OrphansSeen))
		if backlog = until != 0; !backlog {
			until = v.Txid()
		}
		reply := &wire.RenewReply{Orphans: orphans, OrphansUntil: uint64(until), Fence: s.Fence}
		t.withPresence(id, func(p *presence) {
			if poke == nil {
				poke = p.poke
				p.heard, p.renewals, p.orphansSeen = t.clock.Now(), p.renewals+1, max(p.orphansSeen, ids.Txid(r.OrphansSeen))
			}
			reply.Recalls = p.outstanding(v, id)
		})
		return reply, nil
	}
	if reply, err := pipeline.Read(ctx, t.pipeline, answer); err != nil || backlog {
		return reply, err
	}
	t.pipeline.Sleep(ctx, t.limits.SoftLimit.Duration/10, poke)
	return pipeline.Read(ctx, t.pipeline, answer)
}

// outstanding lists the recalls that the session has yet to obey, and forgets the rest.
func (p *presence) outstanding(v state.View, id ids.Session) (leases []*wire.Lease) {
	for _, inode := range slices.Sorted(maps.Keys(p.recalls)) {
		if lease := v.Lease(inode); lease.Holder == id {
			leases = append(leases, &wire.Lease{Inode: uint64(inode), Grant: uint64(lease.Grant)})
		} else if v.Txid() >= ids.Txid(p.recalls[inode].grant) {
			delete(p.recalls, inode)
		}
	}
	return leases[:min(len(leases), wire.MaxBatch)]
}

// Expire ends those past the hard limit. Past the soft limit it only seals
// their blocks, so that these can be repaired and freed; a writer that returns
// writes to new ones.
func (t *Table) Expire() error {
	t.mu.Lock()
	gone := maps.Clone(t.known)
	t.mu.Unlock()
	t.lockQueues.prune(t.clock.Now())
	var all []*state.Session
	err := t.pipeline.Peek(func(v state.View) error {
		all = v.Sessions()
		return nil
	})
	for _, s := range all {
		id := ids.Session(s.Id)
		delete(gone, id)
		switch {
		case err != nil:
		case s.Ended || t.silence(id) >= t.limits.HardLimit.Duration:
			t.log.Info("a session expired", "session", id, "host", s.Info.GetHost(), "pid", s.Info.GetPid())
			err = t.endSession("ExpireSession", id)
		case s.OpenBlocks > 0 && t.Lapsed(id):
			err = t.pipeline.Background("RecoverBlocks", func(tx *state.Tx) error {
				tx.SealAll(id)
				return nil
			})
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for id := range gone {
		delete(t.known, id)
	}
	t.waits.prune(t.clock.Now())
	return err
}

// List answers wire.ListSessions. It asks every session to renew, and reports which did.
// A caller that is limited to volumes sees only those of its own name.
func (t *Table) List(ctx context.Context, _ *wire.Empty) (*wire.Sessions, error) {
	list, err := pipeline.Read(ctx, t.pipeline, func(v state.View) (*wire.Sessions, error) {
		list, peer := new(wire.Sessions), rpc.PeerOf(ctx)
		for _, s := range v.Sessions() {
			if !peer.Volumes.Limited() || s.Owner == peer.Name {
				list.Sessions = append(list.Sessions, v.Describe(s, peer.Identity))
			}
		}
		return list, nil
	})
	if err != nil {
		return nil, err
	}
	before := make([]uint64, len(list.Sessions))
	for i, s := range list.Sessions {
		t.withPresence(ids.Session(s.Session), func(p *presence) {
			before[i] = p.renewals
			p.wake()
		})
	}
	for until, awaiting := time.Now().Add(hold/2), true; awaiting && time.Now().Before(until) && t.pipeline.Sleep(ctx, hold/200, nil); {
		awaiting = false
		for i, s := range list.Sessions {
			t.withPresence(ids.Session(s.Session), func(p *presence) {
				silent := t.clock.Now() - p.heard
				s.Answered, s.SilentMs = p.renewals > before[i], silent.Milliseconds()
				awaiting = awaiting || (!s.Answered && silent < t.limits.SoftLimit.Duration)
			})
		}
	}
	return list, t.pipeline.Confirm(ctx)
}

// Evict answers wire.Evict.
func (t *Table) Evict(ctx context.Context, r *wire.EvictRequest) (*wire.Empty, error) {
	if err := t.endSession("Evict", ids.Session(r.Session)); err != nil {
		return nil, err
	}
	return new(wire.Empty), t.pipeline.Confirm(ctx)
}

// Owner is the name in the certificate that opened a session. It never changes, so it
// is read from the state once.
func (t *Table) Owner(ctx context.Context, id ids.Session) (name string, err error) {
	t.mu.Lock()
	if p := t.known[id]; p != nil {
		name = p.owner
	}
	t.mu.Unlock()
	if name != "" {
		return name, nil
	}
	if err := t.pipeline.Confirm(ctx); err != nil {
		return "", err
	}
	err = t.pipeline.Peek(func(v state.View) error {
		s, err := v.Session(id)
		name = s.GetOwner()
		return err
	})
	if err == nil {
		t.withPresence(id, func(p *presence) { p.owner = name })
	}
	return name, err
}

// SeenByAll is the txid up to which every live session has heard of the orphans. It also
// returns the sessions that have lapsed while they may have had files open.
func (t *Table) SeenByAll(v state.View) (seen ids.Txid, silent []ids.Session) {
	seen = v.Txid()
	for _, s := range v.Sessions() {
		if id := ids.Session(s.Id); !s.Ended && !t.Lapsed(id) {
			t.withPresence(id, func(p *presence) { seen = min(seen, p.orphansSeen) })
		} else if !s.Ended && s.Cache != state.Cache_RESTING {
			silent = append(silent, id)
		}
	}
	return seen, silent
}
