package state

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Each inode carries its volume's id. A name leads to an inode of its directory's volume, or to
// the top of another, except while a Move is under way.

// longAgo as Volume.Changed makes an undo snapshot due at once.
const longAgo = 1

func (tx *Tx) newVolume(id, root uint64, undoSeconds int64) *volumeEdit {
	e := tx.adoptVolume(id, &Volume{Id: id, Root: root, Usage: new(wire.Usage), Schedule: new(wire.Schedule), UndoSeconds: undoSeconds})
	e.dirty = true
	tx.editTotals().Volumes++
	return e
}

// startVolumes makes the root a volume. The inodes of an earlier release are all in it as they are.
func (tx *Tx) startVolumes() {
	if tx.volume(0) != nil {
		return
	}
	e := tx.newVolume(0, uint64(ids.Root), int64(wire.DefaultUndo/time.Second))
	if e.Counting = tx.totals.Inodes > 0; e.Counting {
		e.Changed = longAgo
	}
}

func (n *Inode) isTop() bool { return n.Attr.Top || ids.Inode(n.number()) == ids.Root }

var errNoVolumes = errs.Unsupported.Errorf("volumes need every NameNode upgraded and started")

// volumeOf returns the volume that an inode is in.
func (v View) volumeOf(inode uint64) (*Volume, error) {
	n, err := v.Inode(inode)
	if err != nil {
		return nil, err
	}
	if vol := v.Volume(ids.Volume(n.Attr.Volume)); vol != nil {
		return vol, nil
	}
	return nil, errNoVolumes
}

// topOf returns a directory that must be the top of a volume, and that volume.
func (tx *Tx) topOf(inode uint64) (*Inode, *volumeEdit, error) {
	n, err := tx.inode(inode)
	if err != nil {
		return nil, nil, err
	}
	e := tx.volume(n.Attr.Volume)
	switch {
	case e == nil:
		return nil, nil, errNoVolumes
	case !n.isTop():
		return nil, nil, errs.Invalid.Errorf("it is not a volume: name %q, which it is in, or make it one with 'steadfs volume create'", tx.view.pathOf(e.Root))
	}
	return n, e, nil
}

// volumes yields those from an id on, with removed ones that still have something.
func (v View) volumes(from uint64) iter.Seq[*Volume] {
	return func(yield func(*Volume) bool) {
		_, to := volumeTable.within()
		for key, value := range v.Scan(volumeTable.key(from), to) {
			if vol := new(Volume); !v.decode(key, value, vol) || !yield(vol) {
				return
			}
		}
	}
}

func (v View) describeVolume(vol *Volume, timeline *Timeline) *wire.VolumeInfo {
	return &wire.VolumeInfo{
		Id: vol.Id, Root: vol.Root, Path: v.pathOf(vol.Root), Usage: vol.Usage, UndoSeconds: vol.UndoSeconds, Schedule: vol.Schedule,
		Snapshots: uint32(len(vol.own(timeline.Named))), UndoSnapshots: uint32(len(vol.own(timeline.Undo))),
		SnapshotBytes: vol.SnapshotBytes, UndoBytes: vol.UndoBytes, Counting: vol.Counting || v.Totals().Move.concerns(vol.Id),
	}
}

// GetVolume answers wire.GetVolume.
func (v View) GetVolume(r *wire.InodeRequest) (*wire.VolumeInfo, error) {
	vol, err := v.volumeOf(r.Inode)
	if err != nil {
		return nil, err
	}
	return v.describeVolume(vol, v.timeline(vol.Id)), nil
}

// ListVolumes answers wire.ListVolumes.
func (v View) ListVolumes(r *wire.VolumesRequest) (*wire.VolumesReply, error) {
	const pageSize = 256 // paths can be long
	reply := new(wire.VolumesReply)
	for vol := range v.volumes(r.From) {
		if len(reply.Volumes) == pageSize {
			reply.Next = vol.Id
			break
		}
		if !vol.Removed {
			reply.Volumes = append(reply.Volumes, v.describeVolume(vol, v.timeline(vol.Id)))
		}
	}
	return reply, nil
}

// LimitSpace narrows the cluster's space to what the volume of an inode allows. With alone, what
// other volumes use is no part of it, even where this one has no limit.
func (v View) LimitSpace(space *wire.Space, inode uint64, alone bool) {
	vol, err := v.volumeOf(inode)
	if err != nil {
		return
	}
	u := vol.Usage
	if alone {
		space.Total, space.Inodes = u.Bytes+space.Free, uint64(u.Inodes)
	}
	if u.Quota > 0 {
		space.Free = min(space.Free, max(u.Quota-u.Bytes, 0))
		space.Total = min(u.Quota, u.Bytes+space.Free)
	}
	if u.InodeLimit > 0 {
		space.Inodes, space.InodeLimit = uint64(u.Inodes), uint64(u.InodeLimit)
	}
}

// maxScheduled leaves room among a volume's snapshots for those taken by hand.
const maxScheduled = wire.MaxSnapshots / 4

func checkChange(c *wire.VolumeChange) error {
	switch {
	case min(c.GetQuota(), c.GetInodeLimit(), c.GetUser().GetQuota(), c.GetUser().GetInodeLimit()) < 0:
		return errs.Invalid.Errorf("a limit cannot be negative: give 0 for none")
	case c.GetUndoSeconds() < 0 || c.GetUndoSeconds() > int64(wire.MaxUndo/time.Second):
		return errs.Invalid.Errorf("undo reaches back at most %v: for longer, keep daily snapshots", wire.MaxUndo)
	case max(c.GetHourly(), c.GetDaily(), c.GetWeekly()) > maxScheduled:
		return errs.Invalid.Errorf("a schedule keeps at most %d snapshots of each period", maxScheduled)
	}
	return nil
}

func set[T any](field, to *T) {
	if to != nil {
		*field = *to
	}
}

func hasLimit(u *wire.Usage) uint32 {
	if u.Quota > 0 || u.InodeLimit > 0 {
		return 1
	}
	return 0
}

func (tx *Tx) applyChange(e *volumeEdit, c *wire.VolumeChange) {
	c, e.dirty = cmp.Or(c, new(wire.VolumeChange)), true
	set(&e.Usage.Quota, c.Quota)
	set(&e.Usage.InodeLimit, c.InodeLimit)
	set(&e.Schedule.Hourly, c.Hourly)
	set(&e.Schedule.Daily, c.Daily)
	set(&e.Schedule.Weekly, c.Weekly)
	if limits := c.User; limits != nil {
		u := tx.user(e, limits.Uid)
		e.LimitedUsers -= hasLimit(u)
		set(&u.Quota, limits.Quota)
		set(&u.InodeLimit, limits.InodeLimit)
		e.LimitedUsers += hasLimit(u)
	}
	if c.UndoSeconds != nil {
		tx.setUndo(e, *c.UndoSeconds)
	}
}

func (tx *Tx) setUndo(e *volumeEdit, seconds int64) {
	if e.UndoSeconds == 0 {
		e.Changed = longAgo
	}
	if e.UndoSeconds, e.dirty = seconds, true; seconds > 0 {
		return
	}
	for _, id := range slices.Clone(e.own(tx.timeline(e).Undo)) {
		tx.deleteSnapshot(tx.view.namedSnapshot(id))
	}
	e.Changed = 0
}

// requireUnowned has the change tried again once no client decides changes by itself in a
// volume: those have been reported as done, so no new rule may refuse them.
func (tx *Tx) requireUnowned(volume uint64) {
	if tx.owners == nil {
		return
	}
	for _, dir := range tx.owners.Owned() {
		if n, err := tx.view.Inode(uint64(dir)); err == nil && n.Attr.Volume == volume {
			tx.foreign = dir
			return
		}
	}
}

// mayOwn reports whether a client can be sure that what it decides in a directory succeeds.
func (tx *Tx) mayOwn(dir *Inode) bool {
	return !tx.limited(dir) && !tx.moving().concerns(dir.Attr.Volume)
}

var errSettling = errs.Overloaded.Errorf("a volume is being made, removed or counted")

// SetVolume answers wire.SetVolume.
func (tx *Tx) SetVolume(r *wire.VolumeRequest) (*wire.VolumeInfo, error) {
	_, e, err := tx.topOf(r.Inode)
	if err = cmp.Or(err, checkChange(r.Change)); err != nil {
		return nil, err
	}
	limited := e.Limited()
	if tx.applyChange(e, r.Change); e.Limited() && !limited {
		if e.Counting {
			return nil, errSettling
		}
		tx.requireUnowned(e.Id)
	}
	return proto.CloneOf(tx.view.describeVolume(e.Volume, tx.timeline(e))), nil
}
