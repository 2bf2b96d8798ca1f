package active

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// sessions is what the term has heard from each session.
type sessions struct {
	mu    sync.Mutex
	known map[ids.Session]*presence
}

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
	grant uint64
	since time.Duration
}

// withPresence runs f, under the lock, on a session that the state has.
func (t *Term) withPresence(id ids.Session, f func(*presence)) {
	t.sessions.mu.Lock()
	defer t.sessions.mu.Unlock()
	p := t.sessions.known[id]
	if p == nil {
		p = &presence{heard: t.clock.Now(), recalls: map[ids.Inode]recall{}, poke: make(chan struct{}, 1)}
		t.sessions.known[id] = p
	}
	f(p)
}

func (p *presence) wake() {
	select {
	case p.poke <- struct{}{}:
	default:
	}
}

func (t *Term) silence(id ids.Session) (d time.Duration) {
	t.withPresence(id, func(p *presence) { d = t.clock.Now() - p.heard })
	return d
}

// lapsed reports whether a session loses what others ask for.
func (t *Term) lapsed(id ids.Session) bool { return t.silence(id) >= t.softLimit() }

func (t *Term) openSession(ctx context.Context, info *wire.SessionInfo) (*wire.OpenSessionReply, error) {
	return command(ctx, t, "OpenSession", func(tx *state.Tx) (*wire.OpenSessionReply, error) {
		reply, err := tx.OpenSession(info)
		if err == nil {
			tx.BindSession(reply.Session, rpc.PeerOf(ctx).Name)
		}
		return reply, err
	})
}

func (t *Term) closeSession(ctx context.Context, r *wire.SessionRequest) (*wire.Empty, error) {
	id := ids.Session(r.Call.GetSession())
	if _, err := read(ctx, t, func(v state.View) (*state.Session, error) { return v.Session(id) }); err != nil {
		return nil, err
	}
	return empty, t.endSession("CloseSession", id)
}

func (t *Term) endSession(why string, id ids.Session) error {
	return t.background(why, func(tx *state.Tx) error { return tx.EndSession(id) })
}

func (t *Term) renew(ctx context.Context, r *wire.RenewRequest) (*wire.RenewReply, error) {
	id := ids.Session(r.Session)
	var poke <-chan struct{}
	var backlog bool
	answer := func(v state.View) (*wire.RenewReply, error) {
		s, err := v.Session(id)
		if err != nil {
			return nil, err
		}
		orphans, until := v.Orphans(ids.Txid(r.OrphansSeen))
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
	if reply, err := read(ctx, t, answer); err != nil || backlog {
		return reply, err
	}
	t.sleep(ctx, t.softLimit()/10, poke)
	return read(ctx, t, answer)
}

// outstanding lists the recalls that the session has yet to obey, and forgets the rest.
func (p *presence) outstanding(v state.View, id ids.Session) (grants []*wire.Grant) {
	for _, inode := range slices.Sorted(maps.Keys(p.recalls)) {
		if lease := v.Lease(inode); lease.GetSession() == uint64(id) {
			grants = append(grants, &wire.Grant{Inode: uint64(inode), Grant: lease.Grant})
		} else if uint64(v.Txid()) >= p.recalls[inode].grant {
			delete(p.recalls, inode)
		}
	}
	return grants[:min(len(grants), wire.MaxBatch)]
}

// expireSessions ends those past the hard limit. Past the soft limit it only seals
// their blocks, so that these can be repaired and freed; a writer that returns
// writes to new ones.
func (t *Term) expireSessions() error {
	t.sessions.mu.Lock()
	gone := maps.Clone(t.sessions.known)
	t.sessions.mu.Unlock()
	var all []*state.Session
	err := t.peek(func(v state.View) error {
		all = v.Sessions()
		return nil
	})
	for _, s := range all {
		id := ids.Session(s.Id)
		delete(gone, id)
		switch {
		case err != nil:
		case s.Ended || t.silence(id) >= t.Config.Leases.HardLimit.Duration:
			t.Log.Info("a session expired", "session", id, "host", s.Info.GetHost(), "pid", s.Info.GetPid())
			err = t.endSession("ExpireSession", id)
		case s.OpenBlocks > 0 && t.lapsed(id):
			err = t.background("RecoverBlocks", func(tx *state.Tx) error {
				tx.SealAll(id)
				return nil
			})
		}
	}
	t.sessions.mu.Lock()
	defer t.sessions.mu.Unlock()
	for id := range gone {
		delete(t.sessions.known, id)
	}
	t.waits.prune(t.clock.Now())
	return err
}

// listSessions asks every session to renew, and reports which did.
func (t *Term) listSessions(ctx context.Context, _ *wire.Empty) (*wire.Sessions, error) {
	list, err := read(ctx, t, func(v state.View) (*wire.Sessions, error) {
		list := new(wire.Sessions)
		for _, s := range v.Sessions() {
			list.Sessions = append(list.Sessions, v.Describe(s))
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
	for until, awaiting := time.Now().Add(hold/2), true; awaiting && time.Now().Before(until) && t.sleep(ctx, hold/200, nil); {
		awaiting = false
		for i, s := range list.Sessions {
			t.withPresence(ids.Session(s.Session), func(p *presence) {
				silent := t.clock.Now() - p.heard
				s.Answered, s.SilentMs = p.renewals > before[i], silent.Milliseconds()
				awaiting = awaiting || (!s.Answered && silent < t.softLimit())
			})
		}
	}
	return list, t.confirm(ctx)
}

func (t *Term) evict(ctx context.Context, r *wire.EvictRequest) (*wire.Empty, error) {
	if err := t.endSession("Evict", ids.Session(r.Session)); err != nil {
		return nil, err
	}
	return empty, t.confirm(ctx)
}
