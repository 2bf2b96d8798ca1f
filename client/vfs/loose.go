package vfs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// maxLoose bounds a loose append.
	maxLoose = 4 << 10
	// looseFor is how long one waits for a close. Other writers wait as long.
	looseFor = 50 * time.Millisecond
)

// loose is a short append that is buffered without the lease, so that a close can take the
// lease, commit and give it back in one call. The session is first in the lease's queue, which
// costs no commit, so no later writer gets ahead of it. It has no offset yet, so nobody may read it:
// whatever else is done with the file gets the lease first, which puts it in a batch.
// The file's mutex guards it.
type loose struct {
	through   *Handle
	bytes     []byte
	dropSetid bool
	written   *wire.Time
	timer     *time.Timer
	cargo     cargo
	// end is the file's size with it, and sentOn the file's version, while a commit of it is on its way. Otherwise they are zero.
	end    int64
	sentOn uint64
	// answered is closed when that commit has had its answer.
	answered chan struct{}
}

// Doubted reports whether the attributes may lack a loose append of this client's. The file has changed
// while its commit is on its way, and only the answer tells whether that came first or is refused.
func (a *Attr) Doubted() bool { return a.doubtedUntil != nil }

// AwaitCertainty returns once attributes that were doubted are worth getting again. No recall
// may wait for its caller, as the answer that ends the doubt may be waiting for that recall.
func (c *Client) AwaitCertainty(ctx context.Context, doubted *Attr) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	return await(ctx, doubted.doubtedUntil)
}

// sizeOn is the file's size with the append.
func (l *loose) sizeOn(size int64) int64 {
	if l.end != 0 {
		return max(size, l.end)
	}
	return size + int64(len(l.bytes))
}

// MayAppendLoosely reports whether Piece.Loose can still make a difference.
func (h *Handle) MayAppendLoosely() bool {
	h.file.mu.Lock()
	defer h.file.mu.Unlock()
	return h.mayAppendLooselyLocked()
}

func (h *Handle) mayAppendLooselyLocked() bool {
	f, c := h.file, h.file.client
	// Few programs look at what close returns, so a refusal must not be left for it.
	return c.decides && !c.writeBehind && h.write && !h.leased && len(f.handles) == 1 && f.lease == nil && f.acquiring == nil &&
		len(f.queue) == 0 && f.filling == nil && f.attr.XattrBytes == 0 && c.listener.Writable() && h.failureLocked() == nil
}

// appendLoosely reports whether it has buffered p.
func (h *Handle) appendLoosely(ctx context.Context, p []byte, piece Piece) (offset int64, buffered bool) {
	f := h.file
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.loose == nil && h.mayAppendLooselyLocked() && len(p) <= maxLoose {
		f.mu.Unlock()
		first := h.queueFirst(ctx)
		if f.mu.Lock(); !first {
			return 0, false
		}
	}
	l := cmp.Or(f.loose, &loose{through: h})
	offset = l.sizeOn(f.attr.Size)
	if !h.mayAppendLooselyLocked() || len(l.bytes)+len(p) > maxLoose || checkRange(offset, maxLoose) != nil || piece.Unsure != nil && piece.Unsure(offset, f.foreign) {
		return 0, false
	}
	if f.loose == nil {
		f.loose, l.timer = l, time.AfterFunc(looseFor, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.placeLocked(false)
		})
	}
	e := f.newEditLocked(deedOf(ctx, actWrite, offset))
	e.Loose, e.Session, e.Fence, e.DropSetid = true, h.session.ID(), h.fence, piece.Unprivileged
	f.keepLocked(ctx, &l.cargo, e, p)
	l.bytes, l.dropSetid, l.written = append(l.bytes, p...), l.dropSetid || piece.Unprivileged, wireTime(e.Time)
	return offset, true
}

// queueFirst reports whether the lease is free, and kept for this session for a moment,
// and no quota can refuse the append.
func (h *Handle) queueFirst(ctx context.Context) bool {
	ctx, cancel := h.file.client.bound(ctx)
	defer cancel()
	turn, _ := wire.AwaitLease.Call(ctx, h.session, &wire.AwaitLeaseRequest{Session: uint64(h.session.ID()), Inode: uint64(h.file.inode)}) // asking for the lease will meet any failure again
	if !turn.GetReady() || turn.Limited {
		return false
	}
	_, err := h.file.client.GetAttr(ctx, h.file.inode) // whoever had the lease has moved the end
	return err == nil
}

// placeLocked starts giving a loose append its offset, and returns nil if there is none.
// With last, no more writes are expected.
func (f *file) placeLocked(last bool) *acquisition {
	if f.loose == nil {
		return nil
	}
	if f.acquiring == nil {
		f.acquireLocked(f.loose.through, last)
	}
	return f.acquiring
}

// place returns once the file has no loose append.
func (f *file) place(ctx context.Context, last bool) error {
	f.mu.Lock()
	a := f.placeLocked(last)
	f.mu.Unlock()
	if a == nil {
		return nil
	}
	if err := await(ctx, a.done); err != nil {
		return err
	}
	return a.err
}

// commitLoose commits the loose append at the end that the file is thought to have. It
// fails with errs.Busy, having changed nothing, if that is not the end or the lease is taken.
func (f *file) commitLoose(h *Handle) error {
	if err := f.client.ahead.settle(h.session.Context(), f.inode); err != nil {
		return h.session.Explain(err)
	}
	l, b := f.batchLoose(h)
	return f.sendLoose(h, l, b)
}

// batchLoose puts the loose append at the end that the file is thought to have.
func (f *file) batchLoose(h *Handle) (*loose, *batch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l, size, b := f.loose, f.attr.Size, f.newBatchLocked()
	l.end, l.sentOn, l.answered, b.lease = l.sizeOn(size), f.attr.Version, make(chan struct{}), &lease{session: h.session}
	b.delta.Write(size, l.bytes)
	b.change.Mtime, b.change.Ctime, b.dropSetid = l.written, l.written, l.dropSetid
	b.size, b.kind, b.stripe = l.end, f.kindLocked(), minStripe
	return l, b
}

func (f *file) sendLoose(h *Handle, l *loose, b *batch) error {
	c, size := f.client, l.end-int64(len(l.bytes))
	defer close(l.answered)
	defer b.delta.Free()
	var acquired *wire.Changed
	a, err := b.store()
	if a.request.Release = true; err == nil {
		_, err = c.sendSteps(h.session, 0, []*step{{
			method: wire.Acquire.Name, user: h.user, request: &wire.AcquireRequest{Inode: uint64(f.inode), Fence: uint64(h.fence), Size: &size, Begun: true},
			apply: func(changed *wire.Changed) { acquired = changed },
		}, {
			method: wire.Commit.Name, user: h.user, request: a.request, cargo: l.cargo,
			apply: func(changed *wire.Changed) { f.looseCommitted(acquired, changed) },
		}})
	}
	if a.done(err); err == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if l.end, l.sentOn = 0, 0; acquired != nil {
		c.releases.addLease(f.inode, &lease{session: h.session, grant: ids.Grant(acquired.Grant)})
	}
	if errors.Is(err, errs.Sealed) {
		return errs.Busy
	}
	return err
}

func (f *file) looseCommitted(acquired, changed *wire.Changed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.learnLocked(acquired.Attr); changed.Attr.Mode != f.attr.Mode { // the NameNode has dropped a setid bit
		defer f.client.recallOwn(changed, nil)
	}
	f.merge(changed.Attr)
	f.forgetExtents()
	f.stamp++
	f.loose.timer.Stop()
	f.loose = nil
}

// tightenLocked ends a loose append once asking for the lease has had its outcome.
func (f *file) tightenLocked(err error) {
	l := f.loose
	if l == nil {
		return
	}
	if f.loose = nil; f.lease == nil {
		f.failLocked(err)
	} else {
		f.lease.used = true
		f.writeLocked(context.Background(), f.sizeLocked(), l.bytes, l.dropSetid)
	}
	l.cargo.lost()
	l.timer.Stop()
}
