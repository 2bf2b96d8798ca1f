package vfs

import (
	"cmp"
	"context"
	"errors"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// errUnlocked means that nothing was done, as the file's mutex had to be let go.
var errUnlocked = errors.New("the file may have changed")

// reserveLocked makes sure that a quota has room for a write that extends the file, so that it
// is the write which fails, and nothing that was accepted is lost. One within the file may
// only overwrite, and is left for its commit to judge.
func (f *file) reserveLocked(ctx context.Context, offset, length int64) error {
	l := f.lease
	if !l.limited {
		return nil
	}
	now, end := f.viewLocked(), offset+length
	// Buffered overwrites of a sparse file count as growth.
	wanted, exact := min(now.Allocated+length, end), now.Version != 0
	if end <= now.Size || wanted <= l.reserved && uptime.Since(l.reservedAt) < wire.ReservedFor {
		return nil
	}
	if other := l.reserving; other != nil { // the NameNode keeps the last reservation, so two must not cross
		f.mu.Unlock()
		defer f.mu.Lock()
		return cmp.Or(await(ctx, other), errUnlocked)
	}
	l.reserving = make(chan struct{})
	f.mu.Unlock()
	reply, err := Ask(ctx, f.client, wire.Reserve, &wire.ReserveRequest{Inode: uint64(f.inode), Bytes: wanted})
	if errors.Is(err, errs.Quota) && !exact && wanted < end {
		err = f.commit(ctx)
	}
	f.mu.Lock()
	close(l.reserving)
	if l.reserving = nil; err != nil {
		return err
	}
	l.reserved, l.reservedAt = reply.GetBytes(), uptime.Now()
	return errUnlocked
}
