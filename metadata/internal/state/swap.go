package state

import (
	"bytes"
	"cmp"
	"iter"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// References answers wire.References. fallback is the default policy.
func (v View) References(r *wire.ReferencesRequest, fallback ids.Layout) (*wire.ReferencesReply, error) {
	from, to := referenceTable.within(r.Block)
	if after := r.After.GetExtent(); after != nil {
		from = referenceTable.key(r.Block, r.After.Inode, uint64(after.End()), after.Died+1)
	}
	reply := new(wire.ReferencesReply)
	var n *Inode
	for key := range v.Scan(from, to) {
		if reply.More = len(reply.References) == wire.MaxBatch; reply.More {
			break
		}
		if toHistory(key) && !r.History {
			continue
		}
		inode, e := field(key, 1), v.referrer(key)
		if n.GetAttr().GetInode() != inode {
			n, _ = v.Inode(inode)
		}
		// What lies past the end of a file, or in a freed one, is on its way out.
		if e != nil && (e.Died != 0 || n != nil && e.Offset < n.Attr.Size) {
			e.Born, reply.References = 0, append(reply.References, &wire.Reference{Inode: inode, Extent: e})
			reply.Volumes = append(reply.Volumes, v.volumeOfReference(key, n))
			reply.Policies = append(reply.Policies, wire.NewLayout(v.policyFor(n, r.Block, fallback)))
		}
	}
	return reply, nil
}

// policyFor is the layout that a file's bytes in a block should have. Those of a file
// that has been freed, and so is nil, keep the block's.
func (v View) policyFor(n *Inode, block uint64, fallback ids.Layout) ids.Layout {
	if n == nil {
		return cmp.Or(v.Block(ids.Block(block)).GetPolicy().Value(), fallback)
	}
	return n.Policy(fallback)
}

// Rewrites yields the files that the compactor should copy, and the txids that
// asked for it or changed them since.
func (v View) Rewrites() iter.Seq2[*Inode, ids.Txid] {
	return func(yield func(*Inode, ids.Txid) bool) {
		for key, value := range v.Scan(rewriteTable.within()) {
			if n, err := v.Inode(field(key, 0)); err == nil && !yield(n, ids.Txid(max(decodeNumber(value), n.Attr.ContentVersion))) {
				return
			}
		}
	}
}

// Swap answers wire.Swap. tolerance says how many more losses a block survives.
func (tx *Tx) Swap(r *wire.SwapRequest, tolerance func(*Block) int) (*wire.SwapReply, error) {
	if err := tx.extend(r.Ends); err != nil {
		return nil, err
	}
	for _, m := range r.Moves {
		if from := m.From.GetExtent(); !hasSource(from) || from.Offset < 0 || from.Length <= 0 || from.Length > wire.MaxFileSize-from.Offset {
			return nil, errs.Invalid.Errorf("a move has no source")
		}
		if err := tx.checkWritten(m.Block, m.BlockOffset, m.From.Extent.Length); err != nil {
			return nil, err
		}
	}
	reply := new(wire.SwapReply)
	tx.edits.swapping = true
	for _, m := range r.Moves {
		reply.Moved += tx.move(m, tolerance)
	}
	for _, done := range r.Rewritten {
		asked, ok := tx.view.Get(rewriteTable.key(done.Inode))
		if n, _ := tx.inode(done.Inode); n != nil && ok && max(decodeNumber(asked), n.Attr.ContentVersion) == done.Txid {
			tx.touch(n)
			n.Rewrite = false
			tx.txn.Delete(rewriteTable.key(done.Inode))
		}
	}
	return reply, nil
}

func hasSource(e *wire.Extent) bool {
	return e != nil && (e.Block != 0 || int64(len(e.Inline)) == e.Length)
}

// sameSource reports whether two extents that overlap agree where they do.
func sameSource(a, b *wire.Extent) bool {
	a, b = a.Slice(b.Offset, b.End()), b.Slice(a.Offset, a.End())
	return a.Block == b.Block && a.BlockOffset == b.BlockOffset && bytes.Equal(a.Inline, b.Inline)
}

// move repoints the parts of a range that still name their source, as many as
// the record has room for, and returns their length.
func (tx *Tx) move(m *wire.Move, tolerance func(*Block) int) (moved int64) {
	from := m.From.Extent
	n, _ := tx.inode(m.From.Inode)
	if n == nil && from.Died == 0 {
		return 0
	}
	wanted := tx.view.policyFor(n, from.Block, tx.policy).Parity
	if source := tx.view.Block(ids.Block(from.Block)); source != nil {
		wanted = min(wanted, tolerance(source))
	}
	if tolerance(tx.editBlock(m.Block)) < wanted {
		return 0
	}
	target := &wire.Extent{Offset: from.Offset, Length: from.Length, Block: m.Block, BlockOffset: m.BlockOffset}
	if from.Died != 0 {
		return tx.movePast(m.From.Inode, from, target)
	}
	for _, e := range tx.view.firstExtents(n.number(), from.Offset, min(from.End(), n.Attr.Size), wire.MaxBatch) {
		if sameSource(e, from) && !tx.spent(requestBudget) {
			part := target.Slice(e.Offset, e.End())
			part.Born = e.Born
			tx.touch(n)
			tx.cut(n, e, part.Offset, part.End())
			tx.fill(n, part)
			moved += part.Length
		}
	}
	return moved
}
