package vfs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// fail drops a batch that cannot be committed, and all above it. A mode or an owner
// that rode with them needs no room, so it is still set: a file that could not grow
// must not stay readable to those whom a chmod has shut out. A writer that is fenced
// changes nothing.
func (b *batch) fail(err error) {
	f := b.file
	f.mu.Lock()
	if !slices.Contains(f.queue, b) { // it has gone with an earlier one
		f.mu.Unlock()
		return
	}
	grant, checked := b.lease.grant, b.checked
	rode := new(wire.AttrChange)
	for layer := range f.layersLocked() {
		rode.Mode, rode.Uid, rode.Gid = cmp.Or(layer.change.Mode, rode.Mode), cmp.Or(layer.change.Uid, rode.Uid), cmp.Or(layer.change.Gid, rode.Gid)
	}
	f.mu.Unlock()
	if s := b.lease.session; cmp.Or(rode.Mode, rode.Uid, rode.Gid) != nil && !errors.Is(err, errs.Fenced) && grant != 0 && !f.client.writeBehind {
		_, failure := wire.Commit.Call(s.Context(), s, &wire.CommitRequest{Inode: uint64(f.inode), Grant: uint64(grant), Change: rode, AccessVersion: checked})
		f.client.logRefusal(s, "cannot set the attributes that rode with lost writes", failure)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Contains(f.queue, b) {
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
