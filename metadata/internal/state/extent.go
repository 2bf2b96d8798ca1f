package state

import (
	"iter"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// extents yields, whole and in order, a file's extents that overlap [from, to).
func (v View) extents(inode uint64, from, to int64) iter.Seq[*wire.Extent] {
	if !ids.Inode(inode).Live() {
		return v.frozenExtents(inode, from, to)
	}
	return func(yield func(*wire.Extent) bool) {
		_, last := extentTable.within(inode)
		for key, value := range v.Scan(extentTable.key(inode, uint64(from)+1), last) {
			e := new(wire.Extent)
			if from >= to || !v.decode(key, value, e) || e.Offset >= to || !yield(e) || e.End() >= to {
				return
			}
		}
	}
}

// firstExtents returns up to limit of them.
func (v View) firstExtents(inode uint64, from, to int64, limit int) []*wire.Extent {
	var found []*wire.Extent
	for e := range v.extents(inode, from, to) {
		if found = append(found, e); len(found) == limit {
			break
		}
	}
	return found
}

// inlinePage is the inline bytes at which a page of extents ends.
const inlinePage = 128 << 10

// GetExtents answers wire.GetExtents. locate says where a block's shards are.
func (v View) GetExtents(r *wire.ExtentsRequest, locate func(*Block) *wire.Block) (*wire.ExtentsReply, error) {
	n, err := v.Inode(r.Inode)
	if err != nil {
		return nil, err
	}
	reply := &wire.ExtentsReply{Attr: n.Attr, Until: wire.MaxFileSize}
	if s := new(Session); r.Session != 0 && v.load(sessionTable.key(r.Session), s) {
		reply.Fence = s.Fence
	}
	if n.Extents == 0 {
		return reply, nil
	}
	count, inline := 0, 0
	for e := range v.extents(r.Inode, max(r.Offset, 0), n.Attr.Size) {
		// Extents that run on are stored apart if a snapshot has one and not the other.
		if last := len(reply.Extents) - 1; last >= 0 && runsOn(reply.Extents[last], e) {
			reply.Extents[last].Length += e.Length
		} else {
			e.Born, reply.Extents = 0, append(reply.Extents, e)
		}
		if count, inline = count+1, inline+len(e.Inline); (count == batchLimit(r.Limit) || inline >= inlinePage) && e.End() < n.Attr.Size {
			reply.Until = e.End()
			break
		}
	}
	listed := map[uint64]bool{0: true}
	for _, e := range reply.Extents {
		if !listed[e.Block] {
			listed[e.Block] = true
			reply.Blocks = append(reply.Blocks, locate(v.namedBlock(e.Block)))
		}
	}
	return reply, nil
}

// runsOn reports whether one extent follows another both in the file and in a block.
func runsOn(before, e *wire.Extent) bool {
	return e.Block != 0 && before.Block == e.Block && before.End() == e.Offset && before.BlockOffset+before.Length == e.BlockOffset
}

// Neighbours returns the other files of an inode's neighbourhood that are small and in one piece.
func (v View) Neighbours(inode uint64, volumes credentials.Volumes) (files []*wire.SmallFile) {
	for i := range uint64(wire.Neighbourhood) {
		number := inode - inode%wire.Neighbourhood + i
		n, err := v.Inode(number)
		if err != nil || number == inode || n.Extents != 1 || n.Attr.Size > wire.InlineLimit || !n.within(volumes) {
			continue
		}
		for e := range v.extents(number, 0, n.Attr.Size) {
			if int64(len(e.Inline)) == n.Attr.Size {
				files = append(files, &wire.SmallFile{Inode: number, ContentVersion: n.Attr.ContentVersion, Bytes: e.Inline})
			}
		}
	}
	return files
}

func (tx *Tx) addExtent(n *Inode, e *wire.Extent) {
	tx.put(extentTable.key(n.number(), uint64(e.End())), e)
	n.Extents++
	n.Attr.Allocated += e.Length
	if e.Block != 0 {
		tx.txn.Set(referenceTable.key(e.Block, n.number(), uint64(e.End())), nil)
		tx.editBlock(e.Block).Live += e.Length
	}
}

func (tx *Tx) removeExtent(n *Inode, e *wire.Extent) {
	tx.txn.Delete(extentTable.key(n.number(), uint64(e.End())))
	n.Extents--
	n.Attr.Allocated -= e.Length
	if e.Block != 0 {
		tx.txn.Delete(referenceTable.key(e.Block, n.number(), uint64(e.End())))
		tx.editBlock(e.Block).Live -= e.Length
	}
}

// cut makes a hole of the part of an extent within [from, to).
func (tx *Tx) cut(n *Inode, e *wire.Extent, from, to int64) {
	tx.removeExtent(n, e)
	tx.retireExtent(n, e, from, to)
	if e.Offset < from {
		tx.addExtent(n, e.Slice(e.Offset, from))
	}
	if e.End() > to {
		tx.addExtent(n, e.Slice(to, e.End()))
	}
}

// replace makes a hole of [from, to), or of as much as the budget allows, and
// returns the offset that it reached. It always makes progress.
func (tx *Tx) replace(n *Inode, from, to int64, budget int) int64 {
	const page = 256
	const maxCopied = 1 << 20 // inline bytes go to history whole
	for n.Extents > 0 {
		found := tx.view.firstExtents(n.number(), from, to, page)
		for _, e := range found {
			if tx.cut(n, e, from, to); tx.edits.copied >= maxCopied {
				return min(e.End(), to)
			}
		}
		if len(found) < page {
			break
		}
		if from = min(found[page-1].End(), to); tx.spent(budget) {
			return from
		}
	}
	return to
}

// clear is replace for callers that start again from the same offset.
func (tx *Tx) clear(n *Inode, from, to int64, budget int) bool {
	return tx.replace(n, from, to, budget) == to
}

// fill puts an extent into a hole, joined to the one before it if they run on. It is
// born now, unless it only takes the place of a copy.
func (tx *Tx) fill(n *Inode, e *wire.Extent) {
	if e.Died = 0; !tx.edits.swapping {
		e.Born = tx.stamp(n)
	}
	before := new(wire.Extent)
	if e.Offset > 0 && tx.view.load(extentTable.key(n.number(), uint64(e.Offset)), before) &&
		(before.Block == 0 && e.Block == 0 && e.End() <= wire.InlineLimit || runsOn(before, e)) && tx.sameEra(n, before.Born, e.Born) {
		tx.removeExtent(n, before)
		before.Length += e.Length
		before.Inline = append(before.Inline, e.Inline...)
		e = before
	}
	tx.addExtent(n, e)
}

// truncate sets the size in one record, however many extents lie past it.
func (tx *Tx) truncate(n *Inode, size int64) {
	if size < n.Attr.Size && !tx.clear(n, size, wire.MaxFileSize, requestBudget) {
		n.Overhang = true
		tx.txn.Set(overhangTable.key(n.number()), nil)
	}
	n.Attr.Size = size
}

// trim removes some of a file's overhang, and reports whether it is all gone.
func (tx *Tx) trim(n *Inode, budget int) bool {
	if !tx.clear(n, n.Attr.Size, wire.MaxFileSize, budget) {
		return false
	}
	n.Overhang = false
	tx.txn.Delete(overhangTable.key(n.number()))
	return true
}

// TrimOverhang removes extents that truncated and freed files left behind.
func (tx *Tx) TrimOverhang() error {
	inode, ok := tx.view.first(overhangTable)
	if !ok {
		return nil
	}
	n, err := tx.inode(inode)
	if err == nil {
		tx.show(n)
	} else {
		n = &Inode{Attr: &wire.Attr{Inode: inode}, Extents: wire.MaxFileSize} // freed: nobody keeps its counts
		if value, _ := tx.view.Get(overhangTable.key(inode)); len(value) > 0 {
			n.Attr.Volume, n.Orphaned = decodeNumber(value), decodeNumber(value[8:])
		}
	}
	tx.trim(n, backgroundBudget)
	return ErrAgain
}

// first returns the first number in a table.
func (v View) first(t Table) (uint64, bool) {
	for key := range v.Scan(t.within()) {
		return field(key, 0), true
	}
	return 0, false
}

// A file is fragmented when it has many extents, and short ones.
const (
	manyExtents = 64
	shortExtent = 128 << 10
)

func (n *Inode) fragmented() bool {
	return n.Extents > manyExtents && n.Attr.Allocated/int64(n.Extents) < shortExtent
}

// askRewrite has the compactor copy a file.
func (tx *Tx) askRewrite(n *Inode) {
	n.Rewrite = true
	tx.txn.Set(rewriteTable.key(n.number()), encodeNumber(uint64(tx.txid)))
}

// blocksOf returns the blocks that up to limit of a file's extents name, from an
// offset on, and the offset to go on from, or zero.
func (v View) blocksOf(n *Inode, offset int64, limit int) (blocks []uint64, next int64) {
	if n.Extents == 0 {
		return nil, 0
	}
	listed := map[ids.Block]bool{0: true}
	found := v.firstExtents(n.number(), offset, n.Attr.Size, limit)
	for _, e := range found {
		if !listed[ids.Block(e.Block)] {
			listed[ids.Block(e.Block)] = true
			blocks = append(blocks, e.Block)
		}
	}
	if len(found) == limit && found[limit-1].End() < n.Attr.Size {
		next = found[limit-1].End()
	}
	return blocks, next
}
