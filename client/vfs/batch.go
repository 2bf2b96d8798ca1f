package vfs

import (
	"slices"
	"time"

	"github.com/steadfs/steadfs/client/internal/delta"
	"github.com/steadfs/steadfs/client/internal/pool"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// commitAfter is how long a change stays buffered.
	commitAfter = time.Second
	// keepTailFor is how long a committed tail waits for the rest of its stripe.
	keepTailFor = 10 * time.Second
	// minStripe keeps small writes packed where the policy is replication.
	minStripe = 64 << 10
)

// batch is the changes that make one commit. Once submitted it is read-only,
// but for its results.
type batch struct {
	file    *file
	lease   *lease
	user    *uint32
	delta   *delta.Delta
	change  *wire.AttrChange
	clone   *wire.CloneRequest // instead of the other two
	cloning session.Witness
	// cargo is its edits in the stash.
	cargo cargo
	// create makes the file in the same call, and rider is its pin.
	create *step
	rider  *pin
	// The file's mutex guards these: the create has left without the batch, or no longer can.
	createGone, createKept bool
	// sent is the last attempt to have been sent, if any. The file's mutex guards it.
	sent *attempt
	// entry is the batch's place in the log, with write-behind.
	entry *entry
	// closing means that its file's one writer is probably done, so that the lease can go with it.
	closing bool
	// rode is the attributes that go with its create, until that is committed. The file's mutex guards it.
	rode *wire.AttrChange
	// dropSetid means that an unprivileged user wrote some of it.
	dropSetid bool
	dirty     bool // false while it only keeps a committed tail
	timer     *time.Timer

	kind   pool.Kind
	stripe int64
	size   int64 // of the file afterwards

	done     chan struct{}
	err      error
	cloned   int64
	cloneErr error
}

// landedLocked reports whether the file's attributes include the batch, though its answer has yet to
// come. It must then hide nothing, as the next holder of the lease may have written over it.
func (b *batch) landedLocked() bool {
	return b.lease.grant != 0 && b.file.attr.GetReleased() >= uint64(b.lease.grant)
}

// timesReplacedLocked reports whether the file's attributes show the batch's bytes, and then a change that needs no lease.
func (b *batch) timesReplacedLocked() bool {
	attr := b.file.attr
	return b.sent != nil && b.sent.first && b.sent.on < attr.ContentVersion && attr.ContentVersion < attr.Version
}

// tailRule says what becomes of the unfinished stripe at the end of a stream.
type tailRule int

const (
	finishTail tailRule = iota // commit it
	keepTail                   // commit it, and keep it to write again with its stripe
	moveTail                   // leave it for the next batch
)

func (f *file) newBatchLocked() *batch {
	return &batch{file: f, lease: f.lease, user: f.writer, delta: delta.New(f.client.writeBudget), change: &wire.AttrChange{}, done: make(chan struct{})}
}

// dirtyLocked returns the batch to add a change to. The file has the lease.
func (f *file) dirtyLocked() *batch {
	if f.filling == nil {
		f.filling = f.newBatchLocked()
	}
	if b := f.filling; !b.dirty {
		b.dirty = true
		f.armLocked(b, f.client.commitAfter())
	}
	if f.client.writeBehind {
		f.client.dirty.add(f)
	}
	return f.filling
}

func (f *file) armLocked(b *batch, after time.Duration) {
	if b.timer != nil {
		b.timer.Reset(after)
		return
	}
	b.timer = time.AfterFunc(after, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.filling == b {
			f.submitLocked(keepTail)
		}
	})
}

// dropTailLocked frees the batch being filled if it has nothing to commit.
func (f *file) dropTailLocked() {
	if f.filling != nil && !f.filling.dirty {
		f.dropFillingLocked()
	}
}

func (f *file) dropFillingLocked() {
	f.filling.timer.Stop()
	f.filling.delta.Free()
	f.filling = nil
	f.client.dirty.remove(f)
}

// submitLocked starts committing the batch being filled. It returns the last
// batch in the queue, if any.
func (f *file) submitLocked(rule tailRule) *batch {
	f.dropTailLocked()
	b, last := f.filling, f.lastLocked()
	if b == nil {
		return last
	}
	b.timer.Stop()
	f.enqueueLocked(b)
	f.filling = nil
	f.client.dirty.remove(f)
	f.carryTailLocked(b, rule)
	f.background(func() { b.run(last) })
	return b
}

func (f *file) lastLocked() *batch {
	if len(f.queue) == 0 {
		return nil
	}
	return f.queue[len(f.queue)-1]
}

func (f *file) kindLocked() pool.Kind {
	return pool.Kind{Policy: f.attr.Policy.Value(), Volume: ids.Volume(f.attr.Volume)}
}

func (f *file) enqueueLocked(b *batch) {
	b.size, b.kind = f.sizeLocked(), f.kindLocked()
	b.stripe = max(f.client.pool.Stripe(b.lease.session, b.kind), minStripe)
	if c := f.client; b.clone == nil && c.writeBehind {
		var after *entry
		if last := f.lastLocked(); last != nil {
			after = last.entry
		}
		b.entry = newEntry(b.lease.session)
		if !c.ahead.isPrivate(f.inode) && !c.resuming.Load() { // an earlier process may have let its close return
			b.entry.awaited = f
		}
		c.changeLog.reserve(b.entry, after)
	}
	f.queue, f.maker = append(f.queue, b), unknownThread
}

func (f *file) carryTailLocked(b *batch, rule tailRule) {
	switch {
	case rule == moveTail:
		if next := f.newBatchLocked(); b.delta.MoveTail(next.delta, b.stripe) {
			f.filling = next
			b.cargo.passTail(&next.cargo, next.delta.Size(0)-next.delta.Held(), next.delta.Size(0))
			f.dirtyLocked()
			next.change.Mtime, next.change.Ctime, next.dropSetid = b.change.Mtime, b.change.Ctime, b.dropSetid
		}
	case rule == keepTail && b.size > wire.InlineLimit && !f.client.writeBudget.HalfFull():
		f.filling = f.newBatchLocked()
		b.delta.KeepTail(f.filling.delta, b.stripe)
		f.armLocked(f.filling, keepTailFor)
	}
}

// failLocked drops all that is buffered, as it lies on a batch that is lost.
// The batches in the queue free themselves.
func (f *file) failLocked(err error) {
	f.client.log.Error("buffered writes are lost; handles open for writing now fail", "inode", f.inode, "error", err)
	f.failHandlesLocked(err)
	f.client.unreported.add(f.inode, err)
	f.client.unsynced.add(Root, err)
	if f.filling != nil {
		f.filling.cargo.lost()
		f.dropFillingLocked()
	}
	for _, b := range slices.Backward(f.queue) {
		b.cargo.lost()
	}
	f.queue, f.maker = nil, unknownThread
	f.forgetExtents()
	f.stamp++
	// Part of the commit may have been applied.
	f.client.cache.Drop(f.inode)
	if f.lease != nil {
		f.releaseLocked()
	}
}

func (f *file) failHandlesLocked(err error) {
	for h := range f.handles {
		if h.err == nil {
			h.err = err
			h.keepLocked()
		}
	}
}
