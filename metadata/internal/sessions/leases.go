package sessions

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// recallLimits is how many soft limits a live holder has to obey a recall.
const recallLimits = 3

// recall asks a holder, once for each grant, to commit and release.
func (t *Table) recall(inode ids.Inode, lease state.Lease) {
	t.withPresence(lease.Holder, func(p *presence) {
		if p.recalls[inode].grant < lease.Grant {
			p.recalls[inode] = recall{lease.Grant, t.clock.Now()}
			p.wake()
		}
	})
}

// forfeit reports whether a lease can be taken by force.
func (t *Table) forfeit(inode ids.Inode, lease state.Lease) (overdue bool) {
	holder := lease.Holder
	t.withPresence(holder, func(p *presence) {
		r := p.recalls[inode]
		overdue = r.grant == lease.Grant && t.clock.Now()-r.since >= recallLimits*t.limits.SoftLimit.Duration
	})
	return overdue || t.Lapsed(holder)
}

// due reports whether it is a session's turn for a lease that is free or another's.
func (t *Table) due(inode ids.Inode, session ids.Session, lease state.Lease) bool {
	return t.waits.first(inode, session, t.clock.Now()) && (!lease.Held() || t.forfeit(inode, lease))
}

// Acquire answers wire.Acquire.
func (t *Table) Acquire(ctx context.Context, r *wire.AcquireRequest) (*wire.Changed, error) {
	return pipeline.Once(ctx, t.pipeline, r.Call, func(tx *state.Tx) (*wire.Changed, error) { return t.AcquireIn(tx, r) })
}

// AcquireIn is Acquire within a change.
func (t *Table) AcquireIn(tx *state.Tx, r *wire.AcquireRequest) (*wire.Changed, error) {
	inode, session := ids.Inode(r.Inode), ids.Session(r.Call.Session)
	// Not even a holder goes first: its release may just be late.
	if !t.waits.first(inode, session, t.clock.Now()) {
		return nil, errs.Busy
	}
	reply, err := tx.Acquire(r, func(lease state.Lease) bool { return t.due(inode, session, lease) })
	if err == nil {
		t.waits.leave(inode, session)
	}
	return reply, err
}

// await asks ready after each change of an inode's lease or locks, and now and
// then for the passing of time, until it says yes or the limit is reached.
func (t *Table) await(ctx context.Context, inode ids.Inode, limit time.Duration, ready func(state.View) (bool, error)) (*wire.Awaited, error) {
	for until := time.Now().Add(limit); ; {
		changed := t.waits.change(inode)
		reply, err := pipeline.Read(ctx, t.pipeline, func(v state.View) (*wire.Awaited, error) {
			ok, err := ready(v)
			return &wire.Awaited{Ready: ok}, err
		})
		if err != nil || reply.Ready || !time.Now().Before(until) {
			return reply, err
		}
		if !t.pipeline.Sleep(ctx, min(time.Until(until), hold/10), changed) {
			return reply, t.pipeline.Confirm(ctx)
		}
	}
}

// AwaitLease answers wire.AwaitLease.
func (t *Table) AwaitLease(ctx context.Context, r *wire.AwaitLeaseRequest) (*wire.Awaited, error) {
	inode, session := ids.Inode(r.Inode), ids.Session(r.Session)
	var limited bool
	reply, err := t.await(ctx, inode, hold, func(v state.View) (bool, error) {
		if _, err := v.Session(session); err != nil {
			return false, err
		}
		limited = v.Limited(inode)
		lease := v.Lease(inode)
		t.waits.join(inode, session, t.clock.Now())
		if lease.Holder == session {
			return t.waits.first(inode, session, t.clock.Now()), nil
		}
		if lease.Held() {
			t.recall(inode, lease)
		}
		return t.due(inode, session, lease), nil
	})
	if err == nil {
		reply.Limited = limited
	}
	return reply, err
}

func (t *Table) renewals(id ids.Session) (count uint64) {
	t.withPresence(id, func(p *presence) { count = p.renewals })
	return count
}

// RecoverLease answers wire.RecoverLease.
func (t *Table) RecoverLease(ctx context.Context, r *wire.InodeRequest) (*wire.Attr, error) {
	inode := ids.Inode(r.Inode)
	var stuck state.Lease
	var renewals uint64
	ready := func(v state.View) (bool, error) {
		lease := v.Lease(inode)
		if !stuck.Held() && lease.Held() {
			stuck, renewals = lease, t.renewals(lease.Holder)
			t.recall(inode, lease)
		}
		return !lease.Held() || lease.Grant != stuck.Grant, nil
	}
	released, err := t.await(ctx, inode, hold/2, ready)
	// A holder that has heard the recall is committing, and gets as long as any writer would give it.
	for err == nil && !released.Ready && t.renewals(stuck.Holder) > renewals && !t.forfeit(inode, stuck) {
		released, err = t.await(ctx, inode, hold/2, ready)
	}
	if err != nil {
		return nil, err
	}
	return pipeline.Command(ctx, t.pipeline, func(tx *state.Tx) (*wire.Attr, error) {
		if !released.Ready {
			tx.BreakLease(inode, stuck.Holder)
		}
		return tx.View().GetAttr(r)
	})
}

// TakeBack recalls a directory's lease, and waits a moment for it to go. The txid is
// of a state without it, or zero if the caller is to ask again.
func (t *Table) TakeBack(ctx context.Context, dir ids.Inode) (free ids.Txid, err error) {
	var lease state.Lease
	awaited, err := t.await(ctx, dir, hold/10, func(v state.View) (bool, error) {
		if lease = v.Lease(dir); !lease.Held() {
			free = v.Txid()
			return true, nil
		}
		t.recall(dir, lease)
		return t.forfeit(dir, lease), nil
	})
	if err != nil || !awaited.Ready || !lease.Held() {
		return free, err
	}
	return 0, t.pipeline.Background("BreakLease", func(tx *state.Tx) error {
		if tx.View().Lease(dir) == lease {
			tx.BreakLease(dir, lease.Holder)
		}
		return nil
	})
}
