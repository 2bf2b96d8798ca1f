package vfs

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// dirtyFiles has, with write-behind, the files whose changes have no place in the log yet,
// oldest first. Its mutex is a leaf.
type dirtyFiles struct {
	mu    sync.Mutex
	files []*file
}

func (d *dirtyFiles) add(f *file) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.files, f) {
		d.files = append(d.files, f)
	}
}

func (d *dirtyFiles) remove(f *file) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.files = slices.DeleteFunc(d.files, func(other *file) bool { return other == f })
}

// submitEarlier gives what has been written its place in the log, before a later change
// takes one. It stops at until, unless that is nil. No file's mutex may be held.
func (c *Client) submitEarlier(until *file) {
	if !c.writeBehind {
		return
	}
	c.dirty.mu.Lock()
	files := slices.Clone(c.dirty.files)
	c.dirty.mu.Unlock()
	for _, f := range files {
		if f == until {
			return
		}
		f.mu.Lock()
		if f.filling != nil && f.filling.dirty {
			f.submitLocked(keepTail)
		}
		f.mu.Unlock()
	}
}

// catchUp returns, with write-behind, once all that has been done is committed or has failed.
func (c *Client) catchUp(ctx context.Context) error {
	if !c.writeBehind {
		return nil
	}
	c.submitEarlier(nil)
	return c.changeLog.drain(ctx)
}

// barrier is catchUp, and reports that changes which had returned were lost.
func (c *Client) barrier(ctx context.Context) error {
	if err := c.catchUp(ctx); err != nil {
		return err
	}
	return c.changeLog.report(ctx, true)
}

// SyncDir makes a directory's names durable, with those of its new files that are not yet closed.
func (c *Client) SyncDir(ctx context.Context, dir Inode) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	riders := c.ahead.riders(dir)
	if err := cmp.Or(c.ahead.settle(ctx, dir), c.barrier(ctx), c.undone.take(ctx, dir)); err != nil {
		return err
	}
	for _, p := range riders {
		if !p.made {
			return errs.Internal.Errorf("a new file in directory %d could not be committed", dir)
		}
	}
	return nil
}

// flush is commit for a close. With write-behind it does not wait if no other client can
// tell, and the bytes are sure to fit.
func (f *file) flush(ctx context.Context) error {
	c := f.client
	if !c.writeBehind {
		return cmp.Or(f.place(ctx, true), f.commit(ctx))
	}
	c.submitEarlier(f)
	f.mu.Lock()
	var held int64
	if f.filling != nil {
		held = f.filling.delta.Held()
	}
	f.submitLocked(finishTail)
	f.mu.Unlock()
	// Asked only now: giving a directory back waits for just what is in the log.
	if c.changeLog.accept(held) && c.changeLog.hasRoom() && c.ahead.isPrivate(f.inode) {
		return nil
	}
	err := f.commit(ctx)
	if err != nil {
		_ = c.changeLog.report(ctx, false) // this call reports it
	}
	return err
}

// submitRider starts committing a create that rides in one of the file's batches, unless that has been done.
func (f *file) submitRider(p *pin) {
	var carrier *batch
	f.mu.Lock()
	for b := range f.layersLocked() {
		if b.rider == p {
			carrier = b
		}
	}
	switch {
	case carrier == nil:
	case !f.client.writeBehind:
		carrier.sendCreateLocked()
	case carrier == f.filling:
		f.submitLocked(keepTail)
	}
	f.mu.Unlock()
}
