package state

import (
	"cmp"
	"iter"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Shortenable reports whether a block is sealed and free of holds. A restored backup
// may read any range of a held one.
func (v View) Shortenable(b *Block) bool {
	return b.Sealed() && b.Died == 0 && ids.Block(b.Id) > v.HeldUpTo()
}

// naming yields every extent that names a block, those in history or on their way out too.
func (v View) naming(b *Block) iter.Seq[*wire.Extent] {
	return func(yield func(*wire.Extent) bool) {
		for key := range v.Scan(referenceTable.within(b.Id)) {
			e := v.referrer(key)
			if e == nil {
				v.Fail(errs.Corrupt.Errorf("block %d has a reference that inode %d does not make", b.Id, field(key, 1)))
				return
			}
			if !yield(e) {
				return
			}
		}
	}
}

// DistinctLive counts a block's live bytes, shared ones once, and the extents that
// it read. If there are more than limit, it gives b.Live.
func (v View) DistinctLive(b *Block, limit int) (live int64, extents int) {
	type span struct{ from, to int64 }
	var spans []span
	for e := range v.naming(b) {
		if len(spans) == limit {
			return b.Live, limit
		}
		spans = append(spans, span{e.BlockOffset, e.BlockOffset + e.Length})
	}
	slices.SortFunc(spans, func(x, y span) int { return cmp.Compare(x.from, y.from) })
	var end int64
	for _, s := range spans {
		live, end = live+max(s.to-max(s.from, end), 0), max(end, s.to)
	}
	return live, len(spans)
}

// LiveLength is the length, in whole stripes, past which no extent names a sealed
// block. The answer stays true in every later state: a new extent can name a sealed
// block only by sharing the bytes of an old one. It is void if the view has failed.
func (v View) LiveLength(b *Block) (length int64) {
	stripe := b.Layout.Value().StripeSize()
	for e := range v.naming(b) {
		if length = max(length, (e.BlockOffset+e.Length+stripe-1)/stripe*stripe); length >= b.Length {
			break
		}
	}
	return length
}

// Shorten lowers a sealed block's length to what LiveLength gave. Its new generation
// has the DataNodes cut their shards, as after a seal. It passes over a held block.
func (tx *Tx) Shorten(id ids.Block, length int64) {
	if b := tx.view.Block(id); b != nil && tx.view.Shortenable(b) && length < b.Length {
		b = tx.editBlock(b.Id)
		b.Length = length
		b.Generation++
	}
}
