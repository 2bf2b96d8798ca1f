package state

import (
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/wire"
)

// Shortenable reports whether a block is sealed and free of holds. A restored backup
// may read any range of a held one.
func (v View) Shortenable(b *Block) bool {
	return b.Sealed() && b.Died == 0 && ids.Block(b.Id) > v.HeldUpTo()
}

// LiveLength is the length, in whole stripes, past which no extent names a sealed
// block. The answer stays true in every later state: a new extent can name a sealed
// block only by sharing the bytes of an old one.
func (v View) LiveLength(b *Block) (length int64) {
	stripe := b.Layout.Value().StripeSize()
	for key := range v.Scan(referenceTable.within(b.Id)) {
		e := new(wire.Extent)
		if !v.load(extentTable.key(field(key, 1), field(key, 2)), e) {
			v.Fail(errs.Corrupt.Errorf("block %d has a reference that inode %d does not make", b.Id, field(key, 1)))
			return b.Length
		}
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
