package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Every inode, name, extent and set of xattrs says at which txid it was born. When one that a
// snapshot shows is replaced, it becomes a row of history, whose key ends in the txid at which
// it died. A snapshot shows what was born before it and had not died: so making something new
// writes no history, and no change reads any. The invariants:
//
//  1. A row exists while some snapshot of its volume's timeline shows it.
//  2. It is listed under exactly one of those, its keeper: the newest that is named, or else the
//     newest. When the keeper is deleted, the row passes to the next or is freed.
//  3. An extent in history keeps its reference to its block, so that the block lives, and the
//     compactor moves its bytes. A move alters neither txid.

func diedOf(row []byte) uint64 { return decodeNumber(row[len(row)-8:]) }

func pastEntryKey(dir uint64, name []byte, died uint64) []byte {
	return append(append(pastEntryTable.named(dir, name), 0), encodeNumber(died)...) // no name has a NUL
}

func listingKey(keeper uint64, row []byte) []byte { return listingTable.named(keeper, row) }

// stamp is the txid at which what a change writes of an inode is born; zero below feature level 2.
func (tx *Tx) stamp(n *Inode) uint64 {
	if tx.volume(n.Attr.Volume) == nil {
		return 0
	}
	return uint64(tx.txid)
}

// dying is the txid at which what a change takes from an inode dies. No snapshot since an
// orphan lost its name can reach it.
func (tx *Tx) dying(n *Inode) uint64 {
	if n.Orphaned != 0 {
		return n.Orphaned
	}
	return uint64(tx.txid)
}

// keeper returns the snapshot under which to list what stood from born until died, or zero.
func (tx *Tx) keeper(volume, born, died uint64) (id uint64, undo bool) {
	e := tx.volume(volume)
	if e == nil || e.Newest == 0 || born > e.Newest {
		return 0, false
	}
	timeline := tx.timeline(e)
	for kind, list := range [][]uint64{timeline.Named, timeline.Undo} {
		if i, _ := slices.BinarySearch(list, died); i > 0 && list[i-1] >= born {
			return list[i-1], kind == 1
		}
	}
	return 0, false
}

func (tx *Tx) shown(n *Inode, born uint64) bool {
	id, _ := tx.keeper(n.Attr.Volume, born, tx.dying(n))
	return id != 0
}

// sameEra reports whether no snapshot tells apart two txids of birth.
func (tx *Tx) sameEra(n *Inode, a, b uint64) bool {
	id, _ := tx.keeper(n.Attr.Volume, min(a, b), max(a, b))
	return id == 0
}

// retire writes a row, and reports whether any snapshot needs it.
func (tx *Tx) retire(row []byte, p *Past) bool {
	if p.Keeper, p.Undo = tx.keeper(p.Volume, p.Born, diedOf(row)); p.Keeper == 0 {
		return false
	}
	tx.addRow(row, p)
	return true
}

func (tx *Tx) addRow(row []byte, p *Past) {
	tx.put(row, p)
	tx.txn.Set(listingKey(p.Keeper, row), append(encodeNumber(p.Born), encodeNumber(uint64(p.Bytes))...))
	tx.edits.copied += len(p.Value) + 2*len(row)
	tx.countRow(p, 1)
}

func (tx *Tx) removeRow(row []byte, p *Past) {
	tx.txn.Delete(row)
	tx.txn.Delete(listingKey(p.Keeper, row))
	tx.countRow(p, -1)
}

func (tx *Tx) countRow(p *Past, sign int64) {
	e := tx.volume(p.Volume)
	if e == nil {
		tx.txn.Fail(errs.Corrupt.Errorf("volume %d has history but does not exist", p.Volume))
		return
	}
	if e.Rows, e.dirty = e.Rows+sign, true; !p.Undo {
		e.SnapshotBytes += sign * p.Bytes
	} else if e.UndoBytes += sign * p.Bytes; p.InBlock {
		tx.editTotals().UndoBytes += sign * p.Bytes
	}
}

func (tx *Tx) marshal(value proto.Message) []byte {
	b, err := codec.Marshal(value)
	tx.txn.Fail(err)
	return b
}

func (tx *Tx) retireEntry(s slot) {
	tx.retire(pastEntryKey(s.dir.number(), s.name, uint64(tx.txid)), &Past{Born: entryBorn(s.stored), Volume: s.dir.Attr.Volume, Value: s.stored})
}

// retireXattrs comes before any change of an inode's xattrs. They are kept as one row.
func (tx *Tx) retireXattrs(n *Inode) {
	if n.Attr.XattrBytes > 0 && tx.shown(n, n.XattrsBorn) {
		tx.retire(pastXattrsTable.key(n.number(), tx.dying(n)),
			&Past{Born: n.XattrsBorn, Volume: n.Attr.Volume, Value: tx.marshal(&wire.Xattrs{Xattrs: tx.view.xattrs(n)})})
	}
	n.XattrsBorn = tx.stamp(n)
}

// retireExtent keeps the part within [from, to) of an extent that a file is losing.
func (tx *Tx) retireExtent(n *Inode, e *wire.Extent, from, to int64) {
	if tx.edits.swapping {
		return
	}
	p := &Past{Born: e.Born, Volume: n.Attr.Volume}
	if p.Keeper, p.Undo = tx.keeper(p.Volume, p.Born, tx.dying(n)); p.Keeper != 0 {
		tx.addPastExtent(n.number(), tx.dying(n), e.Slice(from, to), p)
	}
}

// addPastExtent takes all but the extent from like.
func (tx *Tx) addPastExtent(inode, died uint64, e *wire.Extent, like *Past) {
	e.Born, e.Died = 0, 0
	tx.addRow(pastExtentTable.key(inode, uint64(e.End()), died), &Past{
		Born: like.Born, Volume: like.Volume, Keeper: like.Keeper, Undo: like.Undo, Value: tx.marshal(e), Bytes: e.Length, InBlock: e.Block != 0,
	})
	if e.Block != 0 {
		tx.txn.Set(referenceTable.key(e.Block, inode, uint64(e.End()), died), nil)
		tx.editBlock(e.Block).Live += e.Length
	}
}

// dropReference follows the removal of an extent's row.
func (tx *Tx) dropReference(row []byte, e *wire.Extent) {
	if e.Block != 0 {
		tx.txn.Delete(referenceTable.key(e.Block, field(row, 0), field(row, 1), field(row, 2)))
		tx.editBlock(e.Block).Live -= e.Length
	}
}

// toHistory reports whether a key of the reference table is that of an extent in history.
func toHistory(reference []byte) bool { return len(reference) > 1+3*8 }

func rowOf(reference []byte) []byte {
	return pastExtentTable.key(field(reference, 1), field(reference, 2), field(reference, 3))
}

// referrer returns the extent that makes a reference, or nil.
func (v View) referrer(reference []byte) *wire.Extent {
	e := new(wire.Extent)
	if !toHistory(reference) {
		if !v.load(extentTable.key(field(reference, 1), field(reference, 2)), e) {
			return nil
		}
		return e
	}
	if p := new(Past); !v.load(rowOf(reference), p) || !v.decode(reference, p.Value, e) {
		return nil
	}
	e.Died = field(reference, 3)
	return e
}

// movePast is move for an extent in history. target has the range's offsets in the file.
func (tx *Tx) movePast(inode uint64, from, target *wire.Extent) (moved int64) {
	var rows [][]byte
	_, last := referenceTable.within(from.Block, inode)
	for key := range tx.view.Scan(referenceTable.key(from.Block, inode, uint64(from.Offset)+1), last) {
		if toHistory(key) && field(key, 3) == from.Died {
			if rows = append(rows, rowOf(key)); int64(field(key, 2)) >= from.End() || len(rows) == wire.MaxBatch {
				break
			}
		}
	}
	for _, row := range rows {
		p, e := new(Past), new(wire.Extent)
		if !tx.view.load(row, p) || !tx.view.decode(row, p.Value, e) || e.Offset >= from.End() || !sameSource(e, from) || tx.spent(requestBudget) {
			continue
		}
		tx.removeRow(row, p)
		tx.dropReference(row, e)
		part := target.Slice(e.Offset, e.End())
		if e.Offset < part.Offset {
			tx.addPastExtent(inode, from.Died, e.Slice(e.Offset, part.Offset), p)
		}
		if e.End() > part.End() {
			tx.addPastExtent(inode, from.Died, e.Slice(part.End(), e.End()), p)
		}
		tx.addPastExtent(inode, from.Died, part, p)
		moved += part.Length
	}
	return moved
}

// ReleaseSnapshots passes on or frees what deleted snapshots keep, and then forgets them.
func (tx *Tx) ReleaseSnapshots() error {
	const heirsAtOnce, page = 16, 256
	if tx.view.Totals().DeletedSnapshots == 0 {
		return nil
	}
	id, _ := tx.view.first(deletedTable)
	// Only once it is in no timeline can no more rows come to it.
	if heirs := tx.view.seconds(heirTable, id, heirsAtOnce); len(heirs) > 0 {
		for _, heir := range heirs {
			tx.txn.Delete(heirTable.key(id, heir))
			tx.unmark(heir, id)
		}
		return ErrAgain
	}
	var rows [][]byte
	for key := range tx.view.Scan(listingTable.within(id)) {
		if rows = append(rows, nameOf(key)); len(rows) == page {
			break
		}
	}
	for _, row := range rows {
		if tx.spent(4 * backgroundBudget) {
			return ErrAgain
		}
		tx.release(row)
	}
	if len(rows) < page {
		tx.txn.Delete(deletedTable.key(id))
		tx.txn.Delete(snapshotTable.key(id))
		totals := tx.editTotals()
		totals.DeletedSnapshots--
		totals.Snapshots--
	}
	return ErrAgain
}

func (tx *Tx) release(row []byte) {
	p, e := new(Past), new(wire.Extent)
	if !tx.view.load(row, p) {
		tx.txn.Fail(errs.Corrupt.Errorf("a snapshot lists row %x, which does not exist", row))
		return
	}
	if tx.removeRow(row, p); !tx.retire(row, p) && Table(row[0]) == pastExtentTable && tx.view.decode(row, p.Value, e) {
		tx.dropReference(row, e)
	}
}

// Kept answers wire.ListKept.
func (v View) Kept(r *wire.KeptRequest, assess func(*Block) *wire.BlockHealth) *wire.KeptReply {
	const page, scanBudget = 256, 256 << 10
	reply, scanned := new(wire.KeptReply), 0
	if v.Totals().Snapshots == 0 {
		return reply
	}
	for b := range v.Blocks(ids.Block(r.After)) {
		var row []byte
		for key := range v.Scan(referenceTable.within(b.Id)) {
			if scanned++; toHistory(key) {
				row = rowOf(key)
				break
			}
		}
		if p := new(Past); row != nil && v.load(row, p) {
			if s := v.snapshot(p.Keeper); s != nil {
				reply.Blocks = append(reply.Blocks, &wire.KeptBlock{Health: assess(b), Keeper: v.title(s)})
			}
		}
		if scanned++; len(reply.Blocks) == page || scanned >= scanBudget {
			reply.After = b.Id
			break
		}
	}
	return reply
}
