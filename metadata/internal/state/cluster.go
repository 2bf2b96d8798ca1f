package state

import (
	"bytes"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

func dataNodeKey(name string) []byte { return append(dataNodeTable.key(), name...) }

// DataNodes returns every DataNode that has ever reported, by name.
func (v View) DataNodes() []*DataNode {
	var all []*DataNode
	for key, value := range v.Scan(dataNodeTable.within()) {
		if n := new(DataNode); v.decode(key, value, n) {
			all = append(all, n)
		}
	}
	return all
}

// Register records where a DataNode is, so that a restarted NameNode knows whom
// to wait for.
func (tx *Tx) Register(name ids.Node, address, rack string) {
	n := &DataNode{Name: string(name)}
	tx.view.load(dataNodeKey(n.Name), n)
	n.Address, n.Rack = address, rack
	tx.put(dataNodeKey(n.Name), n)
}

// Drain starts or stops emptying a DataNode.
func (tx *Tx) Drain(name ids.Node, drain bool) error {
	n := new(DataNode)
	if !tx.view.load(dataNodeKey(string(name)), n) {
		return errs.NotFound.Errorf("no DataNode is named %q: see 'steadfs admin report'", name)
	}
	n.Draining = drain
	tx.put(dataNodeKey(n.Name), n)
	return nil
}

// maxTerms bounds the history of failovers.
const maxTerms = 32

// Terms returns the latest terms, oldest first.
func (v View) Terms() []*wire.Term {
	var all []*wire.Term
	for key, value := range v.Scan(termTable.within()) {
		if term := new(wire.Term); v.decode(key, value, term) {
			all = append(all, term)
		}
	}
	return all
}

// BeginTerm adds to the history of failovers, and drops its oldest entry if it is full.
func (tx *Tx) BeginTerm(epoch ids.Epoch, nameNode ids.Node) {
	var keys [][]byte
	for key := range tx.view.Scan(termTable.within()) {
		keys = append(keys, bytes.Clone(key))
	}
	if len(keys) >= maxTerms {
		tx.txn.Delete(keys[0])
	}
	tx.put(termTable.key(uint64(tx.txid)), &wire.Term{Epoch: uint64(epoch), Namenode: string(nameNode), Began: tx.now})
}

// SetSafeMode turns the operator's safe mode on or off. Entering it again does not
// end a doubt.
func (tx *Tx) SetSafeMode(on bool) {
	if totals := tx.editTotals(); totals.SafeMode != on {
		totals.SafeMode, totals.SafeModeChosen, totals.Restored = on, on, 0
	}
}

// InDoubt reports whether safe mode is on because the DataNodes may hold blocks of a
// later history than this one.
func (t *Totals) InDoubt() bool { return t.SafeMode && !t.SafeModeChosen }

// Leap returns a number above any that can have been given out since mark, in
// this history or after any earlier restore. It counts microseconds, as no counter
// runs that fast, and falls back on a wide gap if the clock is behind.
func Leap(mark uint64, now time.Time) uint64 {
	if byClock := uint64(max(now.UnixMicro(), 0)); byClock > mark {
		return byClock
	}
	return mark + 1<<32
}

func (tx *Tx) leap(mark uint64) uint64 {
	return Leap(mark, tx.now.Value())
}

// MarkRestored prepares a state that was loaded from a backup: it is in safe
// mode, and its sessions have ended. The backup's own hold goes on, so that the
// backup can be restored again.
func (tx *Tx) MarkRestored() {
	tx.forgetMembers()
	for _, h := range tx.allHolds() {
		tx.settle(h)
	}
	totals := tx.editTotals()
	totals.SafeMode, totals.SafeModeChosen, totals.Restored = true, false, uint64(tx.txid)
	totals.LastInode, totals.LastBlock, totals.LastSession = tx.leap(totals.LastInode), tx.leap(totals.LastBlock), tx.leap(totals.LastSession)
	// A mount may still have inodes of snapshots that were taken after the backup.
	const minGap, maxGap = 1 << 20, 1 << 26
	totals.NextSlot = (totals.NextSlot + minGap + uint64(tx.clock)%maxGap) % ids.Slots
	for _, s := range tx.view.Sessions() {
		tx.editSession(s.Id).Ended = true
	}
}

// RaiseBlockMark keeps new blocks above one that a DataNode holds, and reports
// whether it had to. The state is then older than the DataNodes, and what they
// hold would count as dead, so it enters safe mode.
func (tx *Tx) RaiseBlockMark(held ids.Block) bool {
	if tx.view.Totals().LastBlock >= uint64(held) {
		return false
	}
	totals := tx.editTotals()
	totals.LastBlock, totals.SafeMode, totals.SafeModeChosen = tx.leap(uint64(held)), true, false
	return true
}

// Level is the feature level.
func (v View) Level() uint32 { return store.FormatOf(v) }

// RaiseLevel lets this record and later ones use what a level brings. A NameNode
// that does not support it refuses them.
func (tx *Tx) RaiseLevel(level uint32) {
	if level > tx.view.Level() {
		tx.txn.Set(levelTable.key(), encodeNumber(uint64(level)))
	}
	if level >= wire.LevelHolds {
		tx.startVolumes()
	}
}
