package vfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// CommitAll commits what is buffered for every file, all at once, and says by
// inode why accepted writes are not durable: they failed, now or earlier under
// a handle that is still open, or ctx ended first. With a context that has
// ended it thus lists what a crash would lose.
func (c *Client) CommitAll(ctx context.Context) map[Inode]error {
	files := c.files.all()
	last := submitAll(files)
	ctx, cancel := c.bound(ctx)
	defer cancel()
	lost := map[Inode]error{}
	for i, f := range files {
		if err := f.outcome(ctx, last[i]); err != nil {
			lost[f.inode] = err
		}
	}
	if err := c.barrier(ctx); err != nil && (c.changeLog.hurry() != nil || ctx.Err() == nil || !errors.Is(err, ctx.Err())) {
		lost[Root] = fmt.Errorf("changes of names may be lost: %w", err)
	}
	return lost
}

// outcome waits for a file's last batch, which may be nil.
func (f *file) outcome(ctx context.Context, last *batch) error {
	if last == nil { // a loose append may have become one, or be about to
		_ = f.place(ctx, true) // what it came to is read below
		f.mu.Lock()
		loose := f.loose != nil
		last = f.submitLocked(finishTail)
		f.mu.Unlock()
		if loose {
			return errs.Unavailable.Errorf("the cluster has not answered")
		}
	}
	if last != nil {
		_ = await(ctx, last.done) // a batch that has ended counts, even if ctx has too
		select {
		case <-last.done:
			if last.err != nil {
				return last.err
			}
		default:
			return errs.Unavailable.Errorf("the cluster has not answered")
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for h := range f.handles {
		if h.write && h.err != nil {
			return h.err
		}
	}
	return nil
}

// AwaitAll returns once all that has been done is committed or has failed. It reports no loss.
func (c *Client) AwaitAll(ctx context.Context) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	return c.awaitAll(ctx)
}

func (c *Client) awaitAll(ctx context.Context) error {
	c.submitEarlier(nil)
	files := c.files.all()
	last := submitAll(files)
	for i, f := range files {
		if f.outcome(ctx, last[i]) != nil && ctx.Err() != nil {
			return gaveUp(ctx)
		}
	}
	return c.changeLog.drain(ctx)
}

// SyncAll is AwaitAll, and fails if anything has been lost since a caller that is sure to
// hear was told so. The files concerned still report that too.
func (c *Client) SyncAll(ctx context.Context, hears bool) error {
	if err := c.AwaitAll(ctx); err != nil {
		return err
	}
	if !hears {
		return c.unsynced.peek(Root)
	}
	return cmp.Or(c.unsynced.take(ctx, Root), c.changeLog.report(ctx, false))
}

// submitAll starts committing files, and returns the last batch of each, or nil.
func submitAll(files []*file) []*batch {
	last := make([]*batch, len(files))
	for i, f := range files {
		f.mu.Lock()
		f.placeLocked(true)
		last[i] = f.submitLocked(finishTail)
		f.mu.Unlock()
	}
	if len(files) > 0 {
		files[0].client.changeLog.hurry()
	}
	return last
}

// CommitSooner shortens the time for which a change stays buffered.
func (c *Client) CommitSooner() { c.hasty.Store(true) }

func (c *Client) commitAfter() time.Duration {
	if c.hasty.Load() {
		return commitAfter / 4
	}
	return commitAfter
}
