package state

import (
	"fmt"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// descriptions has, for each table, its name, how many numbers begin its keys,
// and its type of value if that is a message.
var descriptions = map[Table]struct {
	name    string
	numbers int
	value   proto.Message
}{
	levelTable:        {"feature-level", 0, nil},
	totalsTable:       {"totals", 0, (*Totals)(nil)},
	inodeTable:        {"inode", 1, (*Inode)(nil)},
	EntryTable:        {"entry", 1, nil},
	xattrTable:        {"xattr", 1, nil},
	extentTable:       {"extent", 2, (*wire.Extent)(nil)},
	referenceTable:    {"reference", 3, nil},
	BlockTable:        {"block", 1, (*Block)(nil)},
	OpenBlockTable:    {"open-block", 2, nil},
	sessionTable:      {"session", 1, (*Session)(nil)},
	resultTable:       {"result", 2, (*Result)(nil)},
	LeaseTable:        {"lease", 1, (*StoredLease)(nil)},
	leaseIndex:        {"session-lease", 2, nil},
	LockTable:         {"locks", 1, (*Locks)(nil)},
	lockPageTable:     {"lock-page", 2, (*Locks)(nil)},
	lockIndex:         {"session-locks", 2, nil},
	lostLockTable:     {"lost-lock", 2, nil},
	orphanTable:       {"orphan", 2, nil},
	claimTable:        {"claim", 2, nil},
	claimIndex:        {"session-claim", 2, nil},
	dataNodeTable:     {"datanode", 0, (*DataNode)(nil)},
	overhangTable:     {"overhang", 1, nil},
	spreadTable:       {"spread-policy", 1, nil},
	rewriteTable:      {"rewrite", 1, nil},
	rosterTable:       {"roster", 0, (*wire.Roster)(nil)},
	amendmentTable:    {"amendment", 1, (*wire.Amendment)(nil)},
	termTable:         {"term", 1, (*wire.Term)(nil)},
	holdTable:         {"hold", 1, (*wire.Hold)(nil)},
	volumeTable:       {"volume", 1, (*Volume)(nil)},
	userTable:         {"user-usage", 2, (*wire.Usage)(nil)},
	joinTable:         {"spread-volume", 1, nil},
	timelineTable:     {"timeline", 1, (*Timeline)(nil)},
	snapshotTable:     {"snapshot", 1, (*Snapshot)(nil)},
	snapshotNameTable: {"snapshot-name", 1, nil},
	slotTable:         {"slot", 1, nil},
	heirTable:         {"snapshot-heir", 2, nil},
	deletedTable:      {"deleted-snapshot", 1, nil},
	listingTable:      {"snapshot-row", 1, nil},
	pastInodeTable:    {"past-inode", 2, (*Past)(nil)},
	pastEntryTable:    {"past-entry", 1, (*Past)(nil)},
	pastXattrsTable:   {"past-xattrs", 2, (*Past)(nil)},
	pastExtentTable:   {"past-extent", 3, (*Past)(nil)},
	keptTable:         {"kept-block", 2, nil},

	eventTable:       {"event", 2, (*wire.Event)(nil)},
	eventTotalsTable: {"event-totals", 0, (*wire.EventTotals)(nil)},
	moveTable:        {"directory-moved", 3, nil},
	absenceTable:     {"maintenance", 0, (*wire.Absence)(nil)},
	cancelledTable:   {"cancelled-token", 1, nil},
}

// Describe is one line of text for a write. Users' bytes are quoted.
func Describe(w *store.Write) string {
	table := Table(w.Key[0])
	d := descriptions[table]
	text := d.name
	for i := range d.numbers {
		text += fmt.Sprintf(" %d", field(w.Key, i))
	}
	if name := w.Key[1+8*d.numbers:]; len(name) > 0 {
		text += fmt.Sprintf(" %q", name)
	}
	switch {
	case w.Delete:
		return "delete " + text
	case table == EntryTable || table == rewriteTable || table == lostLockTable || table == levelTable || table == snapshotNameTable || table == slotTable:
		return fmt.Sprintf("set %s = %d", text, decodeNumber(w.Value))
	case len(w.Value) == 0:
		return "set " + text
	}
	if d.value != nil {
		value := d.value.ProtoReflect().New().Interface()
		if proto.Unmarshal(w.Value, value) == nil {
			return fmt.Sprintf("set %s = {%s}", text, prototext.MarshalOptions{}.Format(value))
		}
	}
	return fmt.Sprintf("set %s = %q", text, w.Value)
}
