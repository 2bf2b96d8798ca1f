package state

import (
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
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

// SetSafeMode turns the operator's safe mode on or off.
func (tx *Tx) SetSafeMode(on bool) { tx.editTotals().SafeMode = on }

// idGap separates the numbers given out after a restore from any that were given
// out between the backup and the restore, and that nothing reports.
const idGap = 1 << 32

// MarkRestored prepares a state that was loaded from a backup: it is in safe
// mode, and its sessions have ended.
func (tx *Tx) MarkRestored() {
	totals := tx.editTotals()
	totals.SafeMode, totals.Restored = true, uint64(tx.txid)
	totals.LastInode += idGap
	totals.LastBlock += idGap
	totals.LastSession += idGap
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
	totals.LastBlock, totals.SafeMode = uint64(held)+idGap, true
	return true
}
