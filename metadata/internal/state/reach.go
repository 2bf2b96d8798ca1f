package state

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A client that is limited to volumes reaches an inode by its volume. A token opens a whole
// block, so it gets one only for a block that is *pure*: all of it was written for one of its
// volumes, and no tree has left that volume since. The invariants:
//
//  1. A block gets its volume when it is allocated, and loses it if a commit brings another's bytes.
//  2. Sharing a block with another volume adds no byte to it, so it stays pure for the first.
//  3. A volume's bytes in any other block are withheld until the compactor has copied them out.

var errOutOfReach = errs.Denied.Errorf("it is in a volume that this client's certificate does not reach")

// Confine refuses uses outside the volumes. A missing inode is left for the call itself to report.
func (v View) Confine(volumes credentials.Volumes, uses []wire.Use) error {
	for _, u := range uses {
		// The name of a volume's top lies in the volume around it.
		if !u.LetsGo && !v.Reaches(volumes, u.Inode) || u.Unlinks != nil && !v.Reaches(volumes, v.child(u.Inode, u.Unlinks)) {
			return errOutOfReach
		}
	}
	return nil
}

// ConfineChecks is Confine for what a caller has checked, as Verify would tell it of those inodes.
func (v View) ConfineChecks(volumes credentials.Volumes, checks []*wire.Check) error {
	for _, c := range checks[:min(len(checks), wire.MaxChecks)] {
		if !v.Reaches(volumes, c.Inode) || !v.Reaches(volumes, c.Dir) {
			return errOutOfReach
		}
	}
	return nil
}

// Reaches reports whether an inode is in one of the volumes, or is missing.
func (v View) Reaches(volumes credentials.Volumes, inode uint64) bool {
	if !volumes.Limited() || inode == 0 {
		return true
	}
	n, err := v.Inode(inode)
	return err != nil || n.within(volumes)
}

func (n *Inode) within(volumes credentials.Volumes) bool {
	return volumes.Reach(ids.Volume(n.Attr.Volume))
}

func (tx *Tx) replyWithinReach(n *Inode) *wire.Changed {
	if !n.within(tx.limits.Volumes) {
		return &wire.Changed{Attr: new(wire.Attr), Fence: tx.session.GetFence()}
	}
	return tx.reply(n)
}

// tellsPath reports whether a client could have found a directory by listing those above it in its volume.
func (v View) tellsPath(id credentials.Identity, dir uint64) bool {
	n, err := v.directory(dir)
	if err != nil || !n.within(id.Volumes) {
		return false
	}
	for id.Squashed() && n.Parent != 0 && (!n.isTop() || !id.Volumes.Limited()) {
		if n, err = v.Inode(n.Parent); err != nil || v.allows(id, n, access.Read|access.Search) != nil {
			return false
		}
	}
	return true
}

// maxLocation is as long a path as a kernel walks in one call.
const maxLocation = 4095

// Locate answers wire.Locate, with no name that the client could not have listed.
func (v View) Locate(id credentials.Identity, r *wire.LocateRequest) (*wire.Located, error) {
	var names [][]byte
	for inode, length := r.Inode, 0; inode != r.Top; {
		n, err := v.Inode(inode)
		if err != nil || !ids.Inode(inode).Live() || v.child(n.Parent, n.Name) != inode {
			return nil, errs.Stale.Errorf("inode %d has no known name below directory %d", r.Inode, r.Top)
		}
		if dir, err := v.Inode(n.Parent); err != nil || !dir.within(id.Volumes) || id.Squashed() && v.allows(id, dir, access.Read|access.Search) != nil {
			return nil, errs.Denied.Errorf("inode %d is below a directory that this client cannot list", r.Inode)
		}
		if length += len(n.Name) + 1; length > maxLocation {
			return nil, errs.TooBig.Errorf("the path of inode %d has over %d bytes", r.Inode, maxLocation)
		}
		names, inode = append(names, n.Name), n.Parent
	}
	slices.Reverse(names)
	return &wire.Located{Path: joinPath(names)[1:]}, nil
}

// split ends a tree's leaving a volume. No block that the volume had is pure any more, so those that are open take no more bytes.
func (tx *Tx) split(volume uint64) error {
	var open []ids.Block
	for key := range tx.view.Scan(OpenBlockTable.within()) {
		if b := tx.view.namedBlock(field(key, 1)); b.Volume != nil && *b.Volume == volume {
			open = append(open, ids.Block(b.Id))
		}
	}
	for _, id := range open[:min(len(open), backgroundBudget)] {
		tx.Seal(id)
	}
	if len(open) > backgroundBudget {
		return ErrAgain
	}
	e := tx.volume(volume)
	e.Split, e.dirty = uint64(tx.txid), true
	return nil
}

// Dedicate says of a block just allocated that it is for a volume, as that was at a txid, or now if that is zero.
func (tx *Tx) Dedicate(b *Block, volume *uint64, asOf uint64) {
	if volume == nil || tx.volume(*volume) == nil {
		return
	}
	if b.Volume, b.Since = volume, uint64(tx.txid); asOf != 0 {
		b.Since = min(b.Since, asOf)
	}
}

// noteWriter follows extend in a commit.
func (tx *Tx) noteWriter(n *Inode, ends []*wire.BlockEnd) {
	for _, end := range ends {
		if b := tx.editBlock(end.Block); b.GetVolume() != n.Attr.Volume {
			b.Volume, b.Since = nil, 0
		}
	}
}

func (v View) pure(block uint64, volumes credentials.Volumes) bool {
	b := v.namedBlock(block)
	if b.Volume == nil || !volumes.Reach(ids.Volume(*b.Volume)) {
		return false
	}
	vol := v.Volume(ids.Volume(*b.Volume))
	return vol != nil && b.Since >= vol.Split
}

// wantedAhead bounds the blocks that one read has copied, as it may never come to the later ones.
const wantedAhead = 4

// Withheld is what a client must wait for.
type Withheld struct {
	// Wanted has the first few blocks that are not pure.
	Wanted []*wire.Wanted
	// First is the first of them, if it has the very offset that was asked for.
	First *wire.Block
	// SafeMode means that nothing can be copied now.
	SafeMode bool
}

// Withhold ends a page of extents before the first whose block is not pure.
func (v View) Withhold(volumes credentials.Volumes, offset int64, reply *wire.ExtentsReply) (w Withheld, _ error) {
	impure := map[uint64]*wire.Block{}
	for _, b := range reply.Blocks {
		if !v.pure(b.Id, volumes) {
			impure[b.Id] = b
		}
	}
	first := slices.IndexFunc(reply.Extents, func(e *wire.Extent) bool { return impure[e.Block] != nil })
	if first < 0 {
		return w, nil
	}
	withheld := reply.Extents[first:]
	reply.Extents, reply.Until = reply.Extents[:first], withheld[0].Offset
	reply.Blocks = slices.DeleteFunc(reply.Blocks, func(b *wire.Block) bool { return impure[b.Id] != nil })
	if reply.Until <= max(offset, 0) {
		w.First, w.SafeMode = impure[withheld[0].Block], v.Totals().SafeMode
	}
	for _, e := range withheld {
		if impure[e.Block] == nil {
			continue
		}
		home := v.homeOf(reply.Attr, e)
		if !volumes.Reach(ids.Volume(home)) || len(w.Wanted) == wantedAhead {
			break
		}
		w.Wanted, impure[e.Block] = append(w.Wanted, &wire.Wanted{Block: e.Block, Volume: home}), nil
	}
	if w.First != nil && len(w.Wanted) == 0 {
		return w, errOutOfReach
	}
	return w, nil
}

// homeOf is the volume into whose blocks the compactor would copy the start of an extent. A
// snapshot can show one that has since gone, with its directory, to another volume.
func (v View) homeOf(file *wire.Attr, e *wire.Extent) uint64 {
	if !ids.Inode(file.Inode).Frozen() {
		return file.Volume
	}
	s, inode := v.thaw(file.Inode)
	_, last := referenceTable.within(e.Block, inode)
	for key := range v.Scan(referenceTable.key(e.Block, inode, uint64(e.Offset)+1), last) {
		if ref := v.referrer(key); ref != nil && ref.Offset <= e.Offset && (ref.Died == 0 || ref.Died > s.GetId()) {
			n, _ := v.Inode(inode)
			return v.volumeOfReference(key, n)
		}
	}
	return file.Volume
}

// volumeOfReference takes the reference's inode, which is nil if that has been freed.
func (v View) volumeOfReference(key []byte, n *Inode) uint64 {
	if p := new(Past); toHistory(key) && v.load(rowOf(key), p) {
		return p.Volume
	}
	return n.GetAttr().GetVolume()
}

// ListReachable is ListVolumes for a client that is limited to some. They fit one page.
func (v View) ListReachable(volumes credentials.Volumes, r *wire.VolumesRequest) *wire.VolumesReply {
	reply := new(wire.VolumesReply)
	for _, id := range volumes {
		if vol := v.Volume(id); vol != nil && !vol.Removed && vol.Id >= r.From {
			reply.Volumes = append(reply.Volumes, v.describeVolume(vol, v.timeline(vol.Id)))
		}
	}
	return reply
}
