package vfs

import (
	"cmp"
	"context"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// ride buffers a change of attributes in a commit that is sure to follow. No other client may be able
// to see the file without it: the create has yet to leave, and the caller is the one who will be told if
// that fails; or the file is private. It also reports whether the file has the lease.
func (f *file) ride(ctx context.Context, change Change) (_ Attr, rode, leased bool) {
	caller := threadOf(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lease == nil || f.lease.recalled || f.lease.void() || len(f.queue) >= maxQueue {
		return Attr{}, false, f.lease != nil
	}
	private := f.client.writeBehind && f.attr.XattrBytes == 0 && f.client.ahead.isPrivate(f.inode)
	unborn := !f.client.writeBehind && f.filling != nil && f.filling.create != nil && !f.filling.createGone
	makers := caller != unknownThread && caller == f.maker
	if !private && (!makers || !unborn) {
		return Attr{}, false, true
	}
	b, e, set := f.dirtyLocked(), f.newEditLocked(deedOf(ctx, actSetAttr, int64(f.inode))), change.addTo(new(wire.AttrChange))
	f.keepLocked(ctx, &b.cargo, e, encode(set))
	b.user, set.Ctime = f.client.nameNodes.user(ctx), wireTime(e.Time)
	if b.ride(set); unborn {
		b.rode = overlay(b.rode, set)
	}
	if !makers {
		f.submitLocked(keepTail) // no close need follow
	}
	return f.viewLocked(), true, true
}

// ride adds what the commit must know of a change of attributes. Without write-behind the create
// carries that, and others may make later changes before the commit follows, so it only keeps
// the writes from undoing it.
func (b *batch) ride(set *wire.AttrChange) {
	if b.dropSetid = b.dropSetid && set.Mode == nil; b.file.client.writeBehind {
		b.change = overlay(b.change, set)
	} else if b.change.Mtime != nil {
		b.change = overlay(b.change, &wire.AttrChange{Mtime: set.Mtime, Ctime: set.Ctime})
	}
}

// overlay lays a change over an earlier one, which may be nil.
func overlay(earlier, later *wire.AttrChange) *wire.AttrChange {
	earlier = cmp.Or(earlier, new(wire.AttrChange))
	return &wire.AttrChange{
		Mode: cmp.Or(later.Mode, earlier.Mode), Uid: cmp.Or(later.Uid, earlier.Uid), Gid: cmp.Or(later.Gid, earlier.Gid),
		Atime: cmp.Or(later.Atime, earlier.Atime), Mtime: cmp.Or(later.Mtime, earlier.Mtime), Ctime: cmp.Or(later.Ctime, earlier.Ctime),
	}
}
