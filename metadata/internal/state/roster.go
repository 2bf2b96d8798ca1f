package state

import (
	"bytes"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// maxAmendments bounds the history of the roster.
const maxAmendments = 1000

// Roster has no members until the first active has listed them.
func (v View) Roster() *wire.Roster {
	r := new(wire.Roster)
	v.load(rosterTable.key(), r)
	return r
}

// RosterIn returns the roster that a record writes, or nil.
func RosterIn(record *store.Record) *wire.Roster {
	for _, w := range record.Writes {
		if Table(w.Key[0]) == rosterTable {
			if r := new(wire.Roster); proto.Unmarshal(w.Value, r) == nil {
				return r
			}
		}
	}
	return nil
}

// Amend replaces the roster by r, under the next version, and adds what has changed to its history.
func (tx *Tx) Amend(r *wire.Roster, what *wire.Amendment) {
	r.Version = max(r.Version, tx.view.Roster().Version) + 1
	tx.put(rosterTable.key(), r)
	var oldest []byte
	count := 0
	for key := range tx.view.Scan(amendmentTable.within()) {
		if count++; oldest == nil {
			oldest = bytes.Clone(key)
		}
	}
	if count >= maxAmendments {
		tx.txn.Delete(oldest)
	}
	what.At = tx.now
	tx.put(amendmentTable.key(r.Version), what)
}

// Amendments returns the latest changes of the roster, oldest first.
func (v View) Amendments(*wire.Empty) (*wire.Amendments, error) {
	all := new(wire.Amendments)
	for key, value := range v.Scan(amendmentTable.within()) {
		if a := new(wire.Amendment); v.decode(key, value, a) {
			all.Amendments = append(all.Amendments, a)
		}
	}
	return all, nil
}

// forgetMembers is for a restore, whose cluster need not have the backup's members. The
// next active lists its own, under a version above any that a host remembers.
func (tx *Tx) forgetMembers() {
	if r := tx.view.Roster(); r.Version > 0 {
		tx.put(rosterTable.key(), &wire.Roster{Version: tx.leap(r.Version), Settings: r.Settings})
	}
}

// Registered returns what is known of a DataNode that has ever reported, or nil.
func (v View) Registered(name string) *DataNode {
	if n := new(DataNode); v.load(dataNodeKey(name), n) {
		return n
	}
	return nil
}
