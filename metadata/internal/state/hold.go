package state

import (
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A block that dies while a hold covers it stays in the block table, so that it is
// still repaired, and is listed under exactly one hold. When that hold ends, the
// block passes to another that covers it, or is freed.

const (
	maxHolds     = 1024
	maxHoldLabel = 1 << 10
	// maxHoldTime keeps a hold's end within what a time.Duration can count.
	maxHoldTime = 100 * 365 * 24 * time.Hour
	// settleWithin bounds how long a backup that dies at its start keeps every new block.
	settleWithin = time.Minute
)

// Holds returns every hold, oldest first, with those that have ended but still keep blocks.
func (v View) Holds() []*wire.Hold {
	if v.Totals().Holds == 0 {
		return nil
	}
	var all []*wire.Hold
	for key, value := range v.Scan(holdTable.within()) {
		if h := new(wire.Hold); v.decode(key, value, h) {
			all = append(all, h)
		}
	}
	return all
}

// covers reports whether a block was live when a hold was taken, or before it was
// settled. died is zero for a block that is live now.
func covers(h *wire.Hold, block uint64, died ids.Txid) bool {
	return !h.Ended && (!h.Settled || block <= h.LastBlock) && (died == 0 || uint64(died) > h.Id)
}

// HeldUpTo is the highest of the live blocks that a hold covers; it covers all the
// lower ones too. Copying such a block frees no space until the hold ends.
func (v View) HeldUpTo() (last ids.Block) {
	for _, h := range v.Holds() {
		if !h.Ended && !h.Settled {
			return ids.Block(v.Totals().LastBlock)
		} else if !h.Ended {
			last = max(last, ids.Block(h.LastBlock))
		}
	}
	return last
}

// holdEdits has the holds as a change sees them. They are read when first needed.
type holdEdits struct {
	loaded  bool
	all     []*wire.Hold
	changed []*wire.Hold
}

func (tx *Tx) allHolds() []*wire.Hold {
	if !tx.held.loaded {
		tx.held.loaded, tx.held.all = true, tx.view.Holds()
	}
	return tx.held.all
}

func (tx *Tx) touchHold(h *wire.Hold) {
	if !slices.Contains(tx.held.changed, h) {
		tx.held.changed = append(tx.held.changed, h)
	}
}

func (tx *Tx) flushHolds() {
	for _, h := range tx.held.changed {
		tx.put(holdTable.key(h.Id), h)
	}
}

func (tx *Tx) findHold(id uint64) *wire.Hold {
	for _, h := range tx.allHolds() {
		if h.Id == id && !h.Ended {
			return h
		}
	}
	return nil
}

// TakeHold answers wire.TakeHold.
func (tx *Tx) TakeHold(r *wire.TakeHoldRequest) (*wire.Hold, error) {
	if i := slices.IndexFunc(tx.allHolds(), func(h *wire.Hold) bool { return h.Nonce == r.Nonce }); i >= 0 {
		return tx.held.all[i], nil
	}
	switch {
	case r.Seconds <= 0 || r.Seconds > int64(maxHoldTime/time.Second):
		return nil, errs.Invalid.Errorf("a hold lasts from a second to 100 years: give such a time")
	case len(tx.held.all) >= maxHolds:
		return nil, errs.TooBig.Errorf("the cluster has its limit of %d holds: drop some with 'steadfs admin holds drop'", maxHolds)
	}
	h := &wire.Hold{
		Id: uint64(tx.txid), Label: r.Label[:min(len(r.Label), maxHoldLabel)], Nonce: r.Nonce,
		Taken: tx.now, Until: &wire.Time{Seconds: tx.now.Seconds + r.Seconds + 1},
	}
	tx.editTotals().Holds++
	tx.touchHold(h)
	return h, nil
}

// SettleHold answers wire.SettleHold.
func (tx *Tx) SettleHold(r *wire.HoldRequest) (*wire.Hold, error) {
	h := tx.findHold(r.Id)
	if h == nil {
		return nil, errs.Stale.Errorf("hold %d ended before it was settled: try again", r.Id)
	}
	tx.settle(h)
	return h, nil
}

func (tx *Tx) settle(h *wire.Hold) {
	if !h.Settled {
		h.Settled, h.LastBlock = true, tx.view.Totals().LastBlock
		tx.touchHold(h)
	}
}

// DropHold answers wire.DropHold. It passes over a hold that has ended.
func (tx *Tx) DropHold(r *wire.HoldRequest) (*wire.Empty, error) {
	if h := tx.findHold(r.Id); h != nil {
		h.Ended = true
		tx.touchHold(h)
	}
	return new(wire.Empty), nil
}

// storedBytes is what a block's shards take on the DataNodes.
func (b *Block) storedBytes() int64 {
	layout := b.Layout.Value()
	return layout.ShardLength(b.Length) * int64(layout.Shards())
}

// keep lists a dead block under the longest lasting hold that covers it, and reports
// whether there is one.
func (tx *Tx) keep(b *Block, died ids.Txid) bool {
	if b.Length == 0 {
		return false
	}
	var longest *wire.Hold
	for _, h := range tx.allHolds() {
		if covers(h, b.Id, died) && (longest == nil || h.Until.Seconds >= longest.Until.Seconds) {
			longest = h
		}
	}
	if longest == nil {
		return false
	}
	b.Died = uint64(died)
	longest.Kept += b.storedBytes()
	tx.touchHold(longest)
	tx.txn.Set(keptTable.key(longest.Id, b.Id), nil)
	return true
}

// Widening asks for more copies of a sealed block that has fewer than its policy.
type Widening struct {
	Block  ids.Block
	Parity uint32
}

// Widen passes over any other block.
func (tx *Tx) Widen(w Widening) {
	if b := tx.view.Block(w.Block); b == nil || !b.Sealed() || !b.Layout.Value().Replicated() || w.Parity <= b.Layout.Parity || w.Parity > b.Policy.Parity {
		return
	}
	b := tx.editBlock(uint64(w.Block))
	before := b.storedBytes()
	b.Layout.Parity = w.Parity
	for _, h := range tx.allHolds() {
		if tx.view.has(keptTable.key(h.Id, b.Id)) {
			h.Kept += b.storedBytes() - before
			tx.touchHold(h)
		}
	}
}

// ReleaseHolds ends the holds whose time is up, and frees what only ended holds keep.
func (tx *Tx) ReleaseHolds() error {
	const page = 256
	now := tx.now.Value()
	for _, h := range tx.allHolds() {
		if !h.Ended && (!now.Before(h.Until.Value()) || !h.Settled && now.Sub(h.Taken.Value()) > settleWithin) {
			h.Ended = true
			tx.touchHold(h)
		}
	}
	i := slices.IndexFunc(tx.held.all, func(h *wire.Hold) bool { return h.Ended })
	if i < 0 {
		return nil
	}
	h := tx.held.all[i]
	blocks := tx.view.seconds(keptTable, h.Id, page)
	for _, id := range blocks {
		b := tx.view.namedBlock(id)
		tx.txn.Delete(keptTable.key(h.Id, id))
		if h.Kept -= b.storedBytes(); !tx.keep(b, ids.Txid(b.Died)) {
			tx.txn.Delete(BlockTable.key(id))
			tx.editTotals().Blocks--
		}
	}
	if tx.touchHold(h); len(blocks) < page {
		tx.held.changed = slices.DeleteFunc(tx.held.changed, func(other *wire.Hold) bool { return other == h })
		tx.txn.Delete(holdTable.key(h.Id))
		tx.editTotals().Holds--
	}
	return ErrAgain
}

// holds checks that each dead block is kept by exactly one hold, which counts it.
func (a *audit) holds() {
	var listed uint64
	for key, value := range a.Scan(holdTable.within()) {
		h, kept := new(wire.Hold), int64(0)
		a.decode(key, value, h)
		a.counted.Holds++
		for key := range a.Scan(keptTable.within(h.Id)) {
			listed++
			b := a.Block(ids.Block(field(key, 1)))
			if a.check(b.GetDied() > h.Id, "hold %d keeps block %d, which is gone, is live or died before it", h.Id, field(key, 1)) {
				kept += b.storedBytes()
			}
		}
		a.check(kept == h.Kept, "hold %d counts %d bytes and keeps %d", h.Id, h.Kept, kept)
	}
	a.check(listed == a.dead, "%d blocks are dead, and the holds keep %d", a.dead, listed)
}
