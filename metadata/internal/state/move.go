package state

import (
	"cmp"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A tree changes volumes from its top down, in the background. From the first record on,
// links and renames are judged as if it had finished, and whatever gets a name in a directory
// that has moved, moves with that. Neither volume takes a snapshot meanwhile.

func (m *Move) concerns(volume uint64) bool { return m != nil && (m.From == volume || m.To == volume) }

// moving returns nil unless a Move is under way.
func (tx *Tx) moving() *Move {
	if tx.totals != nil {
		return tx.totals.Move
	}
	return tx.view.Totals().Move
}

// CreateVolume begins wire.CreateVolume. Unless the directory is empty, a Move goes on with it.
func (tx *Tx) CreateVolume(r *wire.VolumeRequest) (*wire.VolumeInfo, error) {
	n, err := tx.inode(r.Inode)
	if err = cmp.Or(err, checkChange(r.Change)); err != nil {
		return nil, err
	}
	from, totals := tx.volume(n.Attr.Volume), tx.editTotals()
	switch {
	case from == nil:
		return nil, errNoVolumes
	case from.Counting || totals.Move != nil:
		return nil, errSettling
	case !n.isDir():
		return nil, errs.NotDir
	case n.Orphaned != 0:
		return nil, errs.NotFound
	case n.isTop():
		return nil, errs.Exists.Errorf("it is a volume already: change it with 'steadfs volume set'")
	case totals.Volumes >= wire.MaxVolumes:
		return nil, errs.TooBig.Errorf("the cluster has its limit of %d volumes: remove some", wire.MaxVolumes)
	}
	m := &Move{Root: r.Inode, From: from.Id, To: uint64(tx.txid), Checking: true, Change: r.Change}
	if n.Attr.Entries > 0 {
		totals.Move = m
		tx.requireUnowned(from.Id)
		return &wire.VolumeInfo{Id: m.To}, nil
	}
	// Nothing is left in it that an earlier snapshot shows, so it needs none of their timeline.
	tx.touch(n)
	tx.retireXattrs(n)
	tx.applyChange(tx.newVolume(m.To, m.Root, from.UndoSeconds), m.Change)
	return &wire.VolumeInfo{Id: m.To}, tx.moveTop(n, m)
}

// RemoveVolume begins wire.RemoveVolume, which a Move goes on with.
func (tx *Tx) RemoveVolume(r *wire.VolumeRequest) (*wire.Empty, error) {
	n, e, err := tx.topOf(r.Inode)
	switch {
	case err != nil:
		return nil, err
	case e.Id == 0:
		return nil, errs.Invalid.Errorf("the root is always a volume")
	case tx.moving() != nil:
		return nil, errSettling
	case len(e.own(tx.timeline(e).Named)) > 0:
		return nil, errs.InUse.Errorf("the volume has snapshots: delete them first with 'steadfs snapshot delete'")
	}
	parent, err := tx.inode(n.Attr.Parent)
	if err != nil {
		return nil, err
	}
	tx.requireUnowned(e.Id)
	tx.setUndo(e, 0)
	e.Removed, e.Schedule = true, new(wire.Schedule)
	totals := tx.editTotals()
	totals.Volumes--
	totals.Move = &Move{Root: r.Inode, From: e.Id, To: parent.Attr.Volume, Dissolves: true}
	return new(wire.Empty), tx.moveTop(n, totals.Move)
}

// moveTop moves a tree's first directory, and marks in its name whether it is a top.
func (tx *Tx) moveTop(n *Inode, m *Move) error {
	tx.touch(n)
	s, err := tx.slot(n.Parent, n.Name)
	if err != nil {
		return err
	}
	tx.retireEntry(s)
	tx.show(s.dir) // to a diff the name comes or goes
	s.dir.Attr.ContentVersion = uint64(tx.txid)
	n.Attr.Top = !m.Dissolves
	tx.putEntry(s, n)
	tx.retag(n, m.To)
	return nil
}

func (tx *Tx) retag(n *Inode, volume uint64) {
	tx.show(n)
	tx.renamed = append(tx.renamed, &wire.Notice{Inode: n.number(), Volume: n.Attr.Volume})
	n.Attr.Volume, tx.edits.retagged = volume, true
	tx.edits.copied += 2 * (len(n.Name) + len(n.Attr.Target)) // it is written twice, and a link can be long
	if n.isDir() && n.Attr.Entries > 0 {
		tx.txn.Set(joinTable.key(n.number()), nil)
	}
}

// follow moves an inode that has a name in a directory which has moved.
func (tx *Tx) follow(dir, n *Inode) {
	if n.Attr.Volume == dir.Attr.Volume || n.isTop() {
		return
	}
	if m := tx.moving(); m != nil && dir.Attr.Volume == m.To && n.Attr.Volume == m.From {
		tx.retag(n, m.To)
	}
}

// volumeToBe is the volume that a directory is in once m, which may be nil, has finished.
func (tx *Tx) volumeToBe(m *Move, dir *Inode) uint64 {
	if m == nil || dir.Attr.Volume != m.From {
		return dir.Attr.Volume
	}
	if top, err := tx.inode(m.Root); m.Dissolves || err == nil && tx.encloses(top, dir) {
		return m.To
	}
	return m.From
}

func (tx *Tx) checkRename(from, to *Inode) error {
	if from == to {
		return nil
	}
	if m := tx.moving(); tx.volumeToBe(m, from) != tx.volumeToBe(m, to) {
		return errs.CrossVolume
	}
	return nil
}

func (tx *Tx) checkLink(n, dir *Inode) error {
	m, side := tx.moving(), n.Attr.Volume
	switch {
	case m == nil || side != m.From:
	case m.Dissolves:
		side = m.To
	case n.Orphaned != 0:
		if tx.volumeToBe(m, dir) == m.To {
			side = m.To
		}
	case tx.view.child(n.Parent, n.Name) != n.number():
		return errSettling // only the walk can tell where its other names are
	default:
		parent, err := tx.inode(n.Parent)
		if err != nil {
			return err
		}
		side = tx.volumeToBe(m, parent)
	}
	if side != tx.volumeToBe(m, dir) {
		return errs.CrossVolume
	}
	return nil
}

func (tx *Tx) checkRemovable(n *Inode) error {
	if n.isDir() && (n.isTop() || tx.moving().GetRoot() == n.number()) {
		return errs.InUse.Errorf("the directory is a volume: see 'steadfs volume remove'")
	}
	return nil
}

// CheckMove fails if a file in a tree also has a name outside it. No such name can
// be made any more. Its memory grows with the files that have several names.
func (v View) CheckMove(m *Move) error {
	type name struct {
		dir     uint64
		name    []byte
		missing uint32
	}
	open := map[uint64]name{}
	for dirs := []uint64{m.Root}; len(dirs) > 0; {
		dir := dirs[len(dirs)-1]
		dirs = dirs[:len(dirs)-1]
		for entry, inode := range v.entries(dir, nil) {
			n, err := v.Inode(inode)
			switch seen, known := open[inode]; {
			case err != nil:
				return err
			case n.isDir() && !n.isTop():
				dirs = append(dirs, inode)
			case !n.hasSeveralNames():
			case !known:
				open[inode] = name{dir, entry, n.Attr.Links - 1}
			case seen.missing == 1:
				delete(open, inode)
			default:
				seen.missing--
				open[inode] = seen
			}
		}
	}
	for _, file := range open {
		return errs.CrossVolume.Errorf("%d files in it also have hard links outside it, such as %q: replace those with copies",
			len(open), joinPath(append(splitPath(v.pathOf(file.dir)), file.name)))
	}
	return nil
}

// Checked ends a Move that CheckMove has refused, or else makes its volume.
func (tx *Tx) Checked(to uint64, passed bool) error {
	m := tx.editTotals().Move
	if m.GetTo() != to || !m.GetChecking() {
		return nil
	}
	if !passed {
		tx.totals.Move = nil
		return nil
	}
	n, err := tx.inode(m.Root)
	if err != nil {
		return err
	}
	// The snapshots that have been taken of the tree go on showing it.
	from := tx.volume(m.From)
	e, inherited := tx.newVolume(m.To, m.Root, from.UndoSeconds), tx.timeline(from)
	e.timeline = &Timeline{Named: slices.Clone(inherited.Named), Undo: slices.Clone(inherited.Undo)}
	for _, id := range slices.Concat(inherited.Named, inherited.Undo) {
		tx.txn.Set(heirTable.key(id, e.Id), nil)
	}
	tx.retime(e)
	if e.UndoSeconds > 0 {
		e.Changed = longAgo
	}
	tx.applyChange(e, m.Change)
	m.Checking, m.Change = false, nil
	return tx.moveTop(n, m)
}

// SpreadVolume goes on with a Move that has been checked, to its end.
func (tx *Tx) SpreadVolume() error {
	if m := tx.moving(); m == nil || m.Checking {
		return nil
	}
	for !tx.spent(backgroundBudget) {
		number, ok := tx.view.first(joinTable)
		if !ok {
			if m := tx.moving(); !m.Dissolves {
				if err := tx.split(m.From); err != nil {
					return err
				}
			}
			tx.editTotals().Move = nil
			return nil
		}
		if err := tx.spreadIn(number); err != nil {
			return err
		}
	}
	return ErrAgain
}

// spreadIn moves a page of a directory's inodes.
func (tx *Tx) spreadIn(number uint64) error {
	const page = 256
	key := joinTable.key(number)
	after, _ := tx.view.Get(key)
	tx.txn.Delete(key)
	var inodes []uint64
	for name, inode := range tx.view.entries(number, after) {
		if after, inodes = name, append(inodes, inode); len(inodes) == page {
			break
		}
	}
	if len(inodes) == page {
		tx.txn.Set(key, after)
	}
	dir := &Inode{Attr: &wire.Attr{Volume: tx.moving().To}}
	for _, inode := range inodes {
		n, err := tx.inode(inode)
		if err != nil {
			return err
		}
		tx.follow(dir, n)
	}
	return nil
}

// Moving returns nil unless a Move is under way.
func (v View) Moving() *Move { return v.Totals().Move }

// InVolume reports whether an inode is in the volume that another is in.
func (v View) InVolume(inode, other ids.Inode) bool {
	a, _ := v.Inode(uint64(inode))
	b, _ := v.Inode(uint64(other))
	return a != nil && b != nil && a.Attr.Volume == b.Attr.Volume
}
