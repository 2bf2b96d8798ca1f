package state

import (
	"bytes"
	"encoding/binary"

	"github.com/steadfs/steadfs/metadata/internal/store"
)

// Table is the first byte of a key. Big-endian 64-bit numbers follow it, and in
// some tables a name.
type Table byte

// The tables, each with its key and its value. They are part of store.Format.
const (
	levelTable     Table = store.FormatKey // -> the feature level
	totalsTable    Table = 'm'             // -> Totals
	inodeTable     Table = 'i'             // inode -> Inode
	EntryTable     Table = 'd'             // directory, name -> inode
	xattrTable     Table = 'x'             // inode, name -> bytes
	extentTable    Table = store.BulkKey   // inode, end offset -> wire.Extent
	referenceTable Table = 'r'             // block, inode, end offset
	BlockTable     Table = 'b'             // block -> Block
	OpenBlockTable Table = 'B'             // session, block
	sessionTable   Table = 's'             // session -> Session
	resultTable    Table = 'q'             // session, sequence -> Result
	LeaseTable     Table = 'l'             // inode -> Lease
	leaseIndex     Table = 'L'             // session, inode
	LockTable      Table = 'k'             // inode -> Locks
	lockPageTable  Table = 'P'             // inode, page -> Locks
	lockIndex      Table = 'K'             // session, inode
	lostLockTable  Table = 'F'             // session, txid -> inode
	orphanTable    Table = 'o'             // txid, inode -> its volume, unless that is the root
	claimTable     Table = 'c'             // inode, session
	claimIndex     Table = 'C'             // session, inode
	dataNodeTable  Table = 'n'             // name -> DataNode
	overhangTable  Table = 't'             // inode -> if it is freed, its volume and the txid that orphaned it
	spreadTable    Table = 'p'             // directory -> the last name that has its policy
	rewriteTable   Table = 'w'             // inode -> the txid that asked for it
	termTable      Table = 'h'             // txid -> wire.Term
	holdTable      Table = 'H'             // txid -> wire.Hold
	keptTable      Table = 'G'             // hold, block
	rosterTable    Table = 'f'             // -> wire.Roster
	amendmentTable Table = 'g'             // the roster's version -> wire.Amendment
)

// The tables of the audit log, of maintenance and of the gateways.
const (
	eventTable       Table = 'A' // txid, place -> wire.Event
	eventTotalsTable Table = 'y' // -> wire.EventTotals
	moveTable        Table = 'Y' // directory, txid, place -> the parent and name that an event took from it
	absenceTable     Table = 'W' // name -> wire.Absence
	cancelledTable   Table = 'Z' // expiry, digest; and 0 -> how many there are
)

// The tables of volumes and snapshots; see volumes.proto. An extent in history has a reference
// too, whose key ends in one more number: the txid at which it died.
const (
	volumeTable       Table = 'V' // volume -> Volume
	userTable         Table = 'U' // volume, uid -> wire.Usage
	joinTable         Table = 'R' // directory -> the last name that has changed volumes
	timelineTable     Table = 'T' // volume -> Timeline
	snapshotTable     Table = 'S' // snapshot -> Snapshot
	snapshotNameTable Table = 'N' // volume, name -> snapshot
	slotTable         Table = 'O' // slot -> snapshot
	heirTable         Table = 'M' // snapshot, another volume that has it in its timeline
	deletedTable      Table = 'J' // snapshot
	listingTable      Table = 'Q' // snapshot, the key of a row that it keeps -> born, bytes
	pastInodeTable    Table = 'I' // inode, died -> Past
	pastEntryTable    Table = 'D' // directory, name, NUL, died -> Past
	pastXattrsTable   Table = 'X' // inode, died -> Past
	pastExtentTable   Table = 'E' // inode, end offset, died -> Past
)

// ParseKey returns a key's table and, in a table that has one, the number of what
// it is about.
func ParseKey(key []byte) (Table, uint64) {
	if len(key) < 9 {
		return Table(key[0]), 0
	}
	if Table(key[0]) == OpenBlockTable {
		return OpenBlockTable, field(key, 1)
	}
	return Table(key[0]), field(key, 0)
}

func (t Table) key(numbers ...uint64) []byte {
	key := append(make([]byte, 0, 1+8*len(numbers)), byte(t))
	for _, n := range numbers {
		key = binary.BigEndian.AppendUint64(key, n)
	}
	return key
}

func (t Table) named(number uint64, name []byte) []byte { return append(t.key(number), name...) }

// within returns the bounds of the keys that begin with these numbers.
func (t Table) within(numbers ...uint64) (from, to []byte) {
	from = t.key(numbers...)
	to = bytes.Clone(from)
	for to[len(to)-1] == 0xff {
		to = to[:len(to)-1]
	}
	to[len(to)-1]++
	return from, to
}

// above returns the bounds of the keys whose first number is above n.
func (t Table) above(n uint64) (from, to []byte) {
	_, from = t.within(n)
	return from, []byte{byte(t) + 1}
}

// namesAfter returns the bounds of the names under a number that follow after.
func (t Table) namesAfter(number uint64, after []byte) (from, to []byte) {
	_, to = t.within(number)
	return append(t.named(number, after), 0), to
}

func field(key []byte, i int) uint64 { return binary.BigEndian.Uint64(key[1+8*i:]) }

func nameOf(key []byte) []byte { return bytes.Clone(key[9:]) }

func encodeNumber(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func decodeNumber(value []byte) uint64 { return binary.BigEndian.Uint64(value) }
