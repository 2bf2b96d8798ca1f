package state

import (
	"bytes"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func absenceKey(node string) []byte { return append(absenceTable.key(), node...) }

// Absences returns the nodes that are in maintenance at a time, by name.
func (v View) Absences(now time.Time) (all []*wire.Absence) {
	for key, value := range v.Scan(absenceTable.within()) {
		if a := new(wire.Absence); v.decode(key, value, a) && a.Until.Value().After(now) {
			all = append(all, a)
		}
	}
	return all
}

// SetMaintenance answers wire.SetMaintenance. It also forgets what has run out.
func (tx *Tx) SetMaintenance(r *wire.MaintenanceRequest) (*wire.Empty, error) {
	if r.Seconds < 0 || r.Seconds > int64(wire.MaxMaintenance.Seconds()) {
		return nil, errs.Invalid.Errorf("maintenance lasts at most %v: start it again before it ends, or decommission the node", wire.MaxMaintenance)
	}
	now := tx.now.Value()
	var over [][]byte
	for key, value := range tx.view.Scan(absenceTable.within()) {
		if a := new(wire.Absence); tx.view.decode(key, value, a) && !a.Until.Value().After(now) {
			over = append(over, bytes.Clone(key))
		}
	}
	for _, key := range over {
		tx.txn.Delete(key)
	}
	for _, node := range r.Nodes {
		switch {
		case node == "" || len(node) > wire.MaxName:
			return nil, errs.Invalid.Errorf("%.300q cannot name a node", node)
		case r.Seconds == 0:
			tx.txn.Delete(absenceKey(node))
		default:
			tx.put(absenceKey(node), &wire.Absence{Node: node, Until: wire.NewTime(now.Add(time.Duration(r.Seconds) * time.Second))})
		}
	}
	if len(tx.view.Absences(now)) > wire.MaxBatch {
		return nil, errs.TooBig.Errorf("at most %d nodes can be in maintenance: end that of some", wire.MaxBatch)
	}
	return new(wire.Empty), nil
}
