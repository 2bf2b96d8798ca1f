package vfs

import (
	"context"
	"slices"
	"sync"

	"github.com/steadfs/steadfs/internal/base/stash"
)

// fail drops a batch that cannot be committed, and all above it.
func (b *batch) fail(err error) {
	f := b.file
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Contains(f.queue, b) { // or it has gone with an earlier one
		f.failLocked(err)
	}
}

// maxUnreported bounds the files whose lost writes are remembered. All are logged.
const maxUnreported = 4096

// unreported has the files that lost writes which no call has yet reported, as when
// the kernel writes a mapping back after its descriptor was closed.
type unreported struct {
	deeds *deeds
	list  lossList

	mu     sync.Mutex
	causes map[Inode]loss
}

type loss struct {
	cause error
	kept  stash.Record
}

func (u *unreported) add(inode Inode, cause error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.causes == nil {
		u.causes = map[Inode]loss{}
	}
	if len(u.causes) < maxUnreported {
		defer u.causes[inode].kept.Free()
		u.causes[inode] = loss{cause, stash.Put(u.deeds.stash, keptLoss, lossRecord{inode, u.list}, encodeError(cause))}
	}
}

// take is for a call that reports the loss.
func (u *unreported) take(ctx context.Context, inode Inode) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	l := u.causes[inode]
	delete(u.causes, inode)
	u.deeds.until(ctx, l.kept)
	return l.cause
}

func (u *unreported) peek(inode Inode) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.causes[inode].cause
}
