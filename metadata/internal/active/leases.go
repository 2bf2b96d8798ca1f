package active

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// recallLimits is how many soft limits a live holder has to obey a recall.
const recallLimits = 3

// recall asks a holder, once for each grant, to commit and release.
func (t *Term) recall(inode ids.Inode, lease *state.Lease) {
	t.withPresence(ids.Session(lease.Session), func(p *presence) {
		if p.recalls[inode].grant < lease.Grant {
			p.recalls[inode] = recall{lease.Grant, t.clock.Now()}
			p.wake()
		}
	})
}

// forfeit reports whether a lease can be taken by force.
func (t *Term) forfeit(inode ids.Inode, lease *state.Lease) (overdue bool) {
	holder := ids.Session(lease.Session)
	t.withPresence(holder, func(p *presence) {
		r := p.recalls[inode]
		overdue = r.grant == lease.Grant && t.clock.Now()-r.since >= recallLimits*t.softLimit()
	})
	return overdue || t.lapsed(holder)
}

// due reports whether it is a session's turn for a lease that is nil or another's.
func (t *Term) due(inode ids.Inode, session ids.Session, lease *state.Lease) bool {
	return t.waits.first(inode, session, t.clock.Now()) && (lease == nil || t.forfeit(inode, lease))
}

func (t *Term) acquire(tx *state.Tx, r *wire.AcquireRequest) (*wire.Changed, error) {
	if err := t.writable(); err != nil {
		return nil, err
	}
	inode, session := ids.Inode(r.Inode), ids.Session(r.Call.Session)
	// Not even a holder goes first: its release may just be late.
	if !t.waits.first(inode, session, t.clock.Now()) {
		return nil, errs.Busy
	}
	reply, err := tx.Acquire(r, func(lease *state.Lease) bool { return t.due(inode, session, lease) })
	if err == nil {
		t.waits.leave(inode, session)
	}
	return reply, err
}

// await asks ready after each change of an inode's lease or locks, and now and
// then for the passing of time, until it says yes or the limit is reached.
func (t *Term) await(ctx context.Context, inode ids.Inode, limit time.Duration, ready func(state.View) (bool, error)) (*wire.Awaited, error) {
	for until := time.Now().Add(limit); ; {
		changed := t.waits.change(inode)
		reply, err := read(ctx, t, func(v state.View) (*wire.Awaited, error) {
			ok, err := ready(v)
			return &wire.Awaited{Ready: ok}, err
		})
		if err != nil || reply.Ready || !time.Now().Before(until) {
			return reply, err
		}
		if !t.sleep(ctx, min(time.Until(until), hold/10), changed) {
			return reply, t.confirm(ctx)
		}
	}
}

func (t *Term) awaitLease(ctx context.Context, r *wire.AwaitLeaseRequest) (*wire.Awaited, error) {
	inode, session := ids.Inode(r.Inode), ids.Session(r.Session)
	return t.await(ctx, inode, hold, func(v state.View) (bool, error) {
		if _, err := v.Session(session); err != nil {
			return false, err
		}
		if err := squash(ctx, v, r); err != nil {
			return false, err
		}
		lease := v.Lease(inode)
		t.waits.join(inode, session, t.clock.Now())
		if lease.GetSession() == r.Session {
			return t.waits.first(inode, session, t.clock.Now()), nil
		}
		if lease != nil {
			t.recall(inode, lease)
		}
		return t.due(inode, session, lease), nil
	})
}

func (t *Term) recoverLease(ctx context.Context, r *wire.InodeRequest) (*wire.Attr, error) {
	inode := ids.Inode(r.Inode)
	var stuck *state.Lease
	released, err := t.await(ctx, inode, hold/2, func(v state.View) (bool, error) {
		lease := v.Lease(inode)
		if stuck == nil && lease != nil {
			stuck = lease
			t.recall(inode, lease)
		}
		return lease == nil || lease.Grant != stuck.Grant, nil
	})
	if err != nil {
		return nil, err
	}
	return command(ctx, t, "RecoverLease", func(tx *state.Tx) (*wire.Attr, error) {
		if !released.Ready {
			tx.BreakLease(inode, ids.Session(stuck.Session))
		}
		return tx.View().GetAttr(r)
	})
}
