package state

import (
	"iter"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// maxOpenBlocks lets one record seal all of a session's.
const maxOpenBlocks = 512

// Sealed reports whether the block's length is final.
func (b *Block) Sealed() bool { return b.Session == 0 }

// Block returns a block, or nil if it is dead or was never allocated.
func (v View) Block(id ids.Block) *Block {
	if b := new(Block); v.load(BlockTable.key(uint64(id)), b) {
		return b
	}
	return nil
}

// namedBlock returns a block that something in the state names.
func (v View) namedBlock(id uint64) *Block {
	b := v.Block(ids.Block(id))
	if b == nil {
		v.Fail(errs.Corrupt.Errorf("block %d is in use but does not exist", id))
		return &Block{Id: id, Layout: &wire.Layout{Data: 1}}
	}
	return b
}

// Blocks yields the blocks after an id, in order.
func (v View) Blocks(after ids.Block) iter.Seq[*Block] {
	return func(yield func(*Block) bool) {
		for key, value := range v.Scan(BlockTable.above(uint64(after))) {
			if b := new(Block); !v.decode(key, value, b) || !yield(b) {
				return
			}
		}
	}
}

// editBlock returns a block to change. Flush drops it if that leaves it sealed
// and unreferenced.
func (tx *Tx) editBlock(id uint64) *Block {
	b := tx.blocks[ids.Block(id)]
	if b == nil {
		b = tx.view.namedBlock(id)
		tx.blocks[ids.Block(id)] = b
	}
	return b
}

// Allocate opens a block for the caller, with a column on each of the nodes.
func (tx *Tx) Allocate(policy, layout ids.Layout, packed bool, nodes []string) (*Block, error) {
	if tx.session.OpenBlocks >= maxOpenBlocks {
		return nil, errs.Overloaded.Errorf("session %d already has %d open blocks", tx.session.Id, maxOpenBlocks)
	}
	tx.session.OpenBlocks++
	totals := tx.editTotals()
	totals.LastBlock++
	totals.Blocks++
	b := &Block{
		Id: totals.LastBlock, Layout: wire.NewLayout(layout), Policy: wire.NewLayout(policy),
		Generation: 1, Session: tx.session.Id, Placement: nodes, Packed: packed,
	}
	tx.blocks[ids.Block(b.Id)] = b
	tx.txn.Set(OpenBlockTable.key(b.Session, b.Id), nil)
	return b, nil
}

// extend raises the committed lengths of the caller's open blocks.
func (tx *Tx) extend(ends []*wire.BlockEnd) error {
	for _, end := range ends {
		b := tx.blocks[ids.Block(end.Block)]
		if b == nil {
			b = tx.view.Block(ids.Block(end.Block))
		}
		if b.GetSession() != tx.session.Id || b.Generation != end.Generation {
			return errs.Sealed.Errorf("block %d is sealed", end.Block)
		}
		if l := b.Layout.Value(); end.Length < 0 || end.Length > l.Capacity() || end.Length%l.StripeSize() != 0 {
			return errs.Invalid.Errorf("block %d cannot have length %d", b.Id, end.Length)
		}
		b.Length = max(b.Length, end.Length)
		tx.blocks[ids.Block(b.Id)] = b
	}
	return nil
}

// checkWritten checks that a range lies in a block that extend has seen.
func (tx *Tx) checkWritten(block uint64, offset, length int64) error {
	if b := tx.blocks[ids.Block(block)]; b.GetSession() != tx.session.Id || offset < 0 || offset > b.Length-length {
		return errs.Invalid.Errorf("bytes from %d of block %d are not among those synced", offset, block)
	}
	return nil
}

// Seal fixes a block at its committed length, under a generation that its writer
// does not have. It passes over one that is sealed or dead.
func (tx *Tx) Seal(id ids.Block) {
	if tx.blocks[id] == nil && tx.view.Block(id).GetSession() == 0 {
		return
	}
	if b := tx.editBlock(uint64(id)); !b.Sealed() {
		tx.txn.Delete(OpenBlockTable.key(b.Session, b.Id))
		tx.editSession(b.Session).OpenBlocks--
		b.Session = 0
		b.Generation++
	}
}

// SealAll seals every open block of a session.
func (tx *Tx) SealAll(session ids.Session) { tx.sealAll(uint64(session)) }

func (tx *Tx) sealAll(session uint64) {
	for _, id := range tx.view.seconds(OpenBlockTable, session, maxOpenBlocks) {
		tx.Seal(ids.Block(id))
	}
}
