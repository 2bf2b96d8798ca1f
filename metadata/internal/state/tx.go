// Package state gives the store's keys their meaning: names, attributes, extents,
// blocks, sessions, leases, locks, volumes and snapshots.
//
// It has no clock, goroutine or network. A View answers questions; a Tx turns one
// request into one write set, or into an error and no writes. Every write set
// keeps the invariants that Audit checks. Work that would outgrow a record stops
// at a consistent point with ErrAgain.
package state

import (
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// ErrAgain means that the writes so far are good, and that the same operation
// goes on in another Tx.
var ErrAgain = errors.New("the operation takes another record")

// The keys that one record writes, give or take an item. Background work takes
// small steps so that clients' calls get in between.
const (
	requestBudget    = 16 << 10
	backgroundBudget = 1 << 10
)

// View reads a state.
type View struct{ store.Reader }

// Tx changes a state. Inodes, blocks, sessions and totals are edited in memory
// and written once, by Flush.
type Tx struct {
	// Replayed means that Once has found the result of an earlier run.
	Replayed bool

	view View
	txn  *store.Txn
	txid ids.Txid
	now  *wire.Time
	// clock is the NameNode's own time in seconds, where now may be a client's.
	clock int64
	// policy is the cluster's default.
	policy ids.Layout
	// session is the caller's, if there is one.
	session *Session
	// limits is the caller's certificate.
	limits    credentials.Identity
	owners    Owners
	generous  bool
	impatient bool
	// foreign is a directory that the change has touched, and that another session has exclusively.
	foreign ids.Inode
	witness witness
	unused  Unused

	totals   *Totals
	inodes   map[ids.Inode]*Inode // those being changed
	blocks   map[ids.Block]*Block
	sessions map[ids.Session]*Session
	held     holdEdits
	edits    volumeEdits
	// seen has the inodes whose change clients can see, and renamed the names.
	seen    map[ids.Inode]bool
	renamed []*wire.Notice
}

// Begin starts a change that will have txid.
func Begin(txn *store.Txn, txid ids.Txid, now time.Time, policy ids.Layout) *Tx {
	return &Tx{
		view: View{txn}, txn: txn, txid: txid, now: wire.NewTime(now), clock: now.Unix(), policy: policy,
		inodes: map[ids.Inode]*Inode{}, blocks: map[ids.Block]*Block{}, sessions: map[ids.Session]*Session{}, seen: map[ids.Inode]bool{},
	}
}

// View reads the state that the change started from.
func (tx *Tx) View() View { return tx.view }

// Flush completes the write set, and says what clients can see to have changed.
func (tx *Tx) Flush() (notices []*wire.Notice) {
	for _, number := range slices.Sorted(maps.Keys(tx.inodes)) {
		n := tx.inodes[number]
		if tx.seen[number] {
			notice := &wire.Notice{Inode: uint64(number), Volume: n.Attr.Volume, Access: n.Attr.AccessVersion == uint64(tx.txid)}
			if notice.Content = n.isFile() && n.Attr.ContentVersion == uint64(tx.txid); notice.Content {
				old, existed := tx.edits.loaded[number]
				notice.Resized = !existed || old.size != n.Attr.Size
			}
			notices = append(notices, notice)
		}
		tx.flushInode(n)
		tx.put(inodeTable.key(uint64(number)), n)
	}
	tx.flushVolumes()
	notices = append(notices, tx.renamed...)
	for _, id := range slices.Sorted(maps.Keys(tx.blocks)) {
		if b := tx.blocks[id]; b.Sealed() && b.Live == 0 && b.Died == 0 && !tx.keep(b, tx.txid) {
			tx.txn.Delete(BlockTable.key(b.Id))
			tx.editTotals().Blocks--
		} else {
			tx.put(BlockTable.key(b.Id), b)
		}
	}
	tx.flushHolds()
	for _, id := range slices.Sorted(maps.Keys(tx.sessions)) {
		tx.put(sessionTable.key(uint64(id)), tx.sessions[id])
	}
	if tx.totals != nil {
		tx.put(totalsTable.key(), tx.totals)
	}
	tx.forget()
	return notices
}

// Undo takes back every change.
func (tx *Tx) Undo() {
	tx.txn.Undo()
	tx.forget()
}

func (tx *Tx) forget() {
	tx.totals, tx.held, tx.renamed = nil, holdEdits{}, nil
	tx.edits = volumeEdits{}
	clear(tx.seen)
	clear(tx.inodes)
	clear(tx.blocks)
	clear(tx.sessions)
}

func (tx *Tx) spent(budget int) bool {
	const bytesPerKey = 128
	return tx.txn.Len()+len(tx.inodes)+len(tx.blocks)+tx.edits.copied/bytesPerKey >= budget
}

func (tx *Tx) put(key []byte, value proto.Message) { tx.txn.Set(key, tx.marshal(value)) }

func (tx *Tx) editTotals() *Totals {
	if tx.totals == nil {
		tx.totals = tx.view.Totals()
	}
	return tx.totals
}

// Totals returns the counters.
func (v View) Totals() *Totals {
	totals := new(Totals)
	v.load(totalsTable.key(), totals)
	return totals
}

// load reads a value, and reports whether it exists.
func (v View) load(key []byte, into proto.Message) bool {
	value, ok := v.Get(key)
	return ok && v.decode(key, value, into)
}

func (v View) decode(key, value []byte, into proto.Message) bool {
	if err := codec.Unmarshal(value, into); err != nil {
		v.Fail(errs.Corrupt.Errorf("the value of key %x is unreadable: %w", key, err))
		return false
	}
	return true
}

func (v View) has(key []byte) bool {
	_, ok := v.Get(key)
	return ok
}

// hasAny reports whether a table has a key whose first number is from low to high.
func (v View) hasAny(t Table, low, high uint64) bool {
	from, _ := t.within(low)
	_, to := t.within(high)
	for range v.Scan(from, to) {
		return true
	}
	return false
}

// seconds returns the second number of up to limit keys whose first is n.
func (v View) seconds(t Table, n uint64, limit int) []uint64 {
	var found []uint64
	for key := range v.Scan(t.within(n)) {
		if found = append(found, field(key, 1)); len(found) == limit {
			break
		}
	}
	return found
}

func (v View) count(t Table, n uint64) (count uint32) {
	for range v.Scan(t.within(n)) {
		count++
	}
	return count
}

func batchLimit(asked uint32) int {
	if asked == 0 || asked > wire.MaxBatch {
		return wire.MaxBatch
	}
	return int(asked)
}
