package state

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// No operation keeps usage itself. A Tx remembers each inode as it loaded it, and charges
// the difference to the inode's volume and owner.

// ErrFreeing means that a change is over a quota, but may fit once files that have just
// been removed are freed.
var ErrFreeing = errs.Overloaded.Errorf("the room of removed files has yet to return")

// freeingFor is how many seconds after a removal that is still expected.
const freeingFor = 5

// Share is what one inode counts for. The zero Share is that of no inode.
type Share struct {
	Volume        ids.Volume
	UID           uint32
	Bytes, Inodes int64
}

// Share is what the inode counts for. Extents past its size are on their way out.
func (n *Inode) Share() Share {
	return Share{ids.Volume(n.Attr.Volume), n.Attr.Uid, min(n.Attr.Allocated, n.Attr.Size), 1}
}

// loaded is an inode as a change found it.
type loaded struct {
	stored       []byte
	born, volume uint64
	size         int64
	named        bool
	// charged is its part of the usage as the change has that so far.
	charged Share
}

// account is a usage, and what it was before the change.
type account struct {
	*wire.Usage
	bytes, inodes int64
}

func openAccount(u *wire.Usage) account { return account{u, u.Bytes, u.Inodes} }

// exceeded names the limit that the change has gone beyond, if any. Shrinking never does.
func (a account) exceeded() string {
	switch {
	case a.Quota > 0 && a.Bytes > max(a.Quota, a.bytes):
		return fmt.Sprintf("%d bytes", a.Quota)
	case a.InodeLimit > 0 && a.Inodes > max(a.InodeLimit, a.inodes):
		return fmt.Sprintf("%d inodes", a.InodeLimit)
	}
	return ""
}

// volumeEdit is a volume as a change sees it.
type volumeEdit struct {
	*Volume
	account account
	users   map[uint32]account
	// timeline is read when first needed.
	timeline             *Timeline
	dirty, timelineDirty bool
}

// volumeEdits is what a change has read and done of volumes and history.
type volumeEdits struct {
	loaded  map[ids.Inode]loaded
	volumes map[uint64]*volumeEdit
	// copied counts the bytes written to history.
	copied int
	// swapping means that the change moves bytes and alters nothing that a snapshot shows.
	swapping bool
	// retagged means that an inode has changed volumes, which no quota refuses.
	retagged bool
}

// Volume returns nil if there is no such volume, as for the root below feature level 2.
func (v View) Volume(id ids.Volume) *Volume {
	if vol := new(Volume); v.load(volumeTable.key(uint64(id)), vol) {
		return vol
	}
	return nil
}

// volume returns nil if there is none. Set dirty after editing it.
func (tx *Tx) volume(id uint64) *volumeEdit {
	e, known := tx.edits.volumes[id]
	if !known {
		e = tx.adoptVolume(id, tx.view.Volume(ids.Volume(id)))
	}
	return e
}

func (tx *Tx) adoptVolume(id uint64, vol *Volume) (e *volumeEdit) {
	if vol != nil {
		e = &volumeEdit{Volume: vol, account: openAccount(vol.Usage)}
	}
	if tx.edits.volumes == nil {
		tx.edits.volumes = map[uint64]*volumeEdit{}
	}
	tx.edits.volumes[id] = e
	return e
}

// UserUsage is what a user has in a volume.
func (v View) UserUsage(volume ids.Volume, uid uint32) *wire.Usage {
	u := new(wire.Usage)
	v.load(userTable.key(uint64(volume), uint64(uid)), u)
	return u
}

// user returns a usage to edit.
func (tx *Tx) user(e *volumeEdit, uid uint32) *wire.Usage {
	if e.users == nil {
		e.users = map[uint32]account{}
	}
	if e.users[uid].Usage == nil {
		e.users[uid] = openAccount(tx.view.UserUsage(ids.Volume(e.Id), uid))
	}
	e.dirty = true
	return e.users[uid].Usage
}

// Limited reports whether anything in the volume can get errs.Quota.
func (vol *Volume) Limited() bool {
	return vol != nil && (vol.Usage.Quota > 0 || vol.Usage.InodeLimit > 0 || vol.LimitedUsers > 0)
}

func (tx *Tx) limited(n *Inode) bool {
	e := tx.volume(n.Attr.Volume)
	return e != nil && e.Limited()
}

// Limited reports whether an inode is in a volume that has limits.
func (v View) Limited(inode ids.Inode) bool {
	n, err := v.Inode(uint64(inode))
	return err == nil && v.Volume(ids.Volume(n.Attr.Volume)).Limited()
}

func (vol *Volume) counts(inode uint64) bool { return !vol.Counting || inode <= vol.CountedUntil }

func (tx *Tx) charge(inode uint64, s Share, sign int64) {
	if s.Inodes == 0 {
		return
	}
	if e := tx.volume(uint64(s.Volume)); e != nil && e.counts(inode) {
		for _, u := range []*wire.Usage{e.Usage, tx.user(e, s.UID)} {
			u.Bytes, u.Inodes = u.Bytes+sign*s.Bytes, u.Inodes+sign
		}
	}
}

// recharge makes an inode count for a share.
func (tx *Tx) recharge(inode uint64, now Share) {
	if was := tx.edits.loaded[ids.Inode(inode)]; was.charged != now {
		tx.charge(inode, was.charged, -1)
		tx.charge(inode, now, 1)
		was.charged = now
		tx.remember(inode, was)
	}
}

func (tx *Tx) remember(inode uint64, as loaded) {
	if tx.edits.loaded == nil {
		tx.edits.loaded = map[ids.Inode]loaded{}
	}
	tx.edits.loaded[ids.Inode(inode)] = as
}

// Impatient makes a change that is over a quota fail at once, and never with ErrFreeing.
func (tx *Tx) Impatient() { tx.impatient = true }

// checkQuotas fails if the change so far takes any usage beyond its limit.
func (tx *Tx) checkQuotas() error {
	for _, n := range tx.inodes {
		tx.recharge(n.number(), n.Share())
	}
	for _, e := range tx.edits.volumes {
		if e == nil || !e.Limited() || tx.edits.retagged {
			continue
		}
		who, limit := "the volume", e.account.exceeded()
		for uid, a := range e.users {
			if over := a.exceeded(); over != "" {
				who, limit = fmt.Sprintf("user %d", uid), over
			}
		}
		switch {
		case limit == "":
		case !tx.impatient && tx.view.Freeing(e.Volume, tx.clock):
			return ErrFreeing
		default:
			return errs.Quota.Errorf("%s may have %s: remove files, or raise that with 'steadfs volume set'", who, limit)
		}
	}
	return nil
}

// Freeing reports whether files that were just removed may still count towards a volume's usage.
func (v View) Freeing(vol *Volume, now int64) bool {
	return now-vol.Unlinked <= freeingFor && v.Totals().Orphans > 0
}

// flushInode charges an inode that is about to be written, and keeps its old value for snapshots.
func (tx *Tx) flushInode(n *Inode) {
	was := tx.edits.loaded[ids.Inode(n.number())]
	tx.recharge(n.number(), n.Share())
	e := tx.volume(n.Attr.Volume)
	if e == nil || tx.edits.swapping {
		return
	}
	n.Born = uint64(tx.txid)
	if was.named {
		tx.retire(pastInodeTable.key(n.number(), n.Born), &Past{Born: was.born, Volume: was.volume, Value: was.stored})
	}
	if e.Changed == 0 && e.UndoSeconds > 0 && (was.named || n.Orphaned == 0) {
		e.Changed, e.dirty = tx.clock, true
	}
	if was.named && n.Orphaned != 0 && e.Unlinked != tx.clock {
		e.Unlinked, e.dirty = tx.clock, true
	}
}

func (tx *Tx) flushVolumes() {
	for _, id := range slices.Sorted(maps.Keys(tx.edits.volumes)) {
		e := tx.edits.volumes[id]
		if e == nil || !e.dirty {
			continue
		}
		tx.put(volumeTable.key(id), e.Volume)
		for _, uid := range slices.Sorted(maps.Keys(e.users)) {
			tx.putUnlessEmpty(userTable.key(id, uint64(uid)), e.users[uid].Usage)
		}
		if e.timelineDirty {
			tx.putUnlessEmpty(timelineTable.key(id), e.timeline)
		}
	}
}

func (tx *Tx) putUnlessEmpty(key []byte, value proto.Message) {
	if codec.Size(value) == 0 {
		tx.txn.Delete(key)
	} else {
		tx.put(key, value)
	}
}

// CountUsage adds up the inodes that were made before the root was a volume.
func (tx *Tx) CountUsage() error {
	e := tx.volume(0)
	if e == nil || !e.Counting {
		return nil
	}
	e.dirty = true
	counted := 0
	for key, value := range tx.view.Scan(inodeTable.above(e.CountedUntil)) {
		if n := new(Inode); tx.view.decode(key, value, n) {
			e.CountedUntil = n.number()
			tx.charge(n.number(), n.Share(), 1)
		}
		if counted++; counted == backgroundBudget {
			return ErrAgain
		}
	}
	e.Counting, e.CountedUntil = false, 0
	return nil
}

// Users answers wire.ListUsers.
func (v View) Users(r *wire.UsersRequest) (*wire.UsersReply, error) {
	vol, err := v.volumeOf(r.Inode)
	if err != nil {
		return nil, err
	}
	reply := new(wire.UsersReply)
	for key, value := range v.Scan(userTable.key(vol.Id, uint64(r.From)), userTable.key(vol.Id, math.MaxUint64)) {
		user := &wire.UserUsage{Uid: uint32(field(key, 1)), Usage: new(wire.Usage)}
		if len(reply.Users) == wire.MaxBatch {
			reply.Next = user.Uid
			break
		}
		v.decode(key, value, user.Usage)
		reply.Users = append(reply.Users, user)
	}
	return reply, nil
}
