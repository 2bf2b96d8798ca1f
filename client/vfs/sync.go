package vfs

import (
	"cmp"
	"context"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// stageAfter is how many small syncs in a row show that more will follow. For a
// lone one, staging would only add a commit.
const stageAfter = 3

// commit waits until all that is buffered has been committed, and empties the buffer.
func (f *file) commit(ctx context.Context) error {
	if err := f.place(ctx, false); err != nil {
		return err
	}
	f.client.submitEarlier(f)
	f.mu.Lock()
	last := f.submitLocked(finishTail)
	f.mu.Unlock()
	return last.await(ctx)
}

// sync promises as much as commit, but stages a run of small writes: their bytes
// travel inline, which spares the round to the DataNodes, and stay buffered to go
// to blocks together.
func (f *file) sync(ctx context.Context) error {
	if err := f.place(ctx, false); err != nil {
		return err
	}
	f.client.submitEarlier(f)
	f.mu.Lock()
	var last *batch
	if f.worthStagingLocked() {
		last = f.stageLocked()
	} else {
		last = f.submitLocked(finishTail)
	}
	f.mu.Unlock()
	return cmp.Or(last.await(ctx), f.client.catchUp(ctx))
}

func (f *file) worthStagingLocked() bool {
	b := f.filling
	if b == nil || !b.dirty || b.create != nil || f.sizeLocked() <= wire.InlineLimit {
		return false
	}
	if !b.delta.Small() {
		b.lease.smallSyncs = 0
		return false
	}
	b.lease.smallSyncs++
	return b.lease.smallSyncs >= stageAfter
}

// stageLocked starts committing what is new in the batch being filled. It returns
// the last batch in the queue, if any.
func (f *file) stageLocked() *batch {
	b, last := f.filling, f.lastLocked()
	if b.delta.Staged() && b.change.Ctime == nil {
		return last
	}
	ahead := f.newBatchLocked()
	ahead.dirty, ahead.change, b.change = true, b.change, ahead.change
	ahead.dropSetid, ahead.cargo, b.cargo = b.dropSetid, b.cargo, cargo{}
	b.delta.Stage(ahead.delta)
	f.enqueueLocked(ahead)
	f.client.dirty.remove(f) // what stays is committed already
	f.background(func() { ahead.run(last) })
	return ahead
}

// await waits for a batch, unless it is nil.
func (b *batch) await(ctx context.Context) error {
	if b == nil {
		return nil
	}
	if c := b.file.client; c.writeBehind {
		c.changeLog.hurry()
	}
	if err := await(ctx, b.done); err != nil {
		return err
	}
	return b.err
}
