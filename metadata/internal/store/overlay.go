package store

import (
	"bytes"
	"iter"
	"slices"

	"github.com/google/btree"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// Overlay holds the write sets that are not yet applied. It is not safe for
// concurrent use, but Apply may run beside it: a write leaves the overlay only
// after it has reached the store, so a Txn never sees the store move.
type Overlay struct {
	db      *database
	entries *btree.BTreeG[*entry]
	flying  []*entry // in txid order
}

type entry struct {
	Write
	txid ids.Txid
}

// Overlay returns an empty overlay on the store. Close it.
func (s *Store) Overlay() (*Overlay, error) {
	db, err := s.use()
	if err != nil {
		return nil, err
	}
	return newOverlay(db), nil
}

func newOverlay(db *database) *Overlay {
	return &Overlay{db: db, entries: btree.NewG(16, func(a, b *entry) bool { return bytes.Compare(a.Key, b.Key) < 0 })}
}

// Close drops the writes that are in flight.
func (o *Overlay) Close() { o.db.users.Done() }

// warmWrites is how many applied writes stay: the next mutations mostly read
// what the last ones wrote, and finding it here is cheaper.
const warmWrites = 128

// Retire forgets old writes up to a txid that the store has applied.
func (o *Overlay) Retire(applied ids.Txid) {
	n := 0
	for ; n < len(o.flying)-warmWrites && o.flying[n].txid <= applied; n++ {
		if newest, _ := o.entries.Get(o.flying[n]); newest == o.flying[n] {
			o.entries.Delete(newest)
		}
	}
	o.flying = slices.Delete(o.flying, 0, n)
}

// Txn builds one write set. It ends, with Keep or Undo, before the overlay's
// next call.
type Txn struct {
	View
	overlay  *Overlay
	txid     ids.Txid
	written  []*entry
	shadowed []*entry
}

// Begin starts the write set of the record that will have txid.
func (o *Overlay) Begin(txid ids.Txid) *Txn {
	return &Txn{View: o.db.view(), overlay: o, txid: txid}
}

func probe(key []byte) *entry { return &entry{Write: Write{Key: key}} }

// Get implements Reader.
func (t *Txn) Get(key []byte) ([]byte, bool) {
	if e, ok := t.overlay.entries.Get(probe(key)); ok {
		return e.Value, !e.Delete
	}
	return t.View.Get(key)
}

// Scan implements Reader.
func (t *Txn) Scan(from, to []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		it := t.iterate(from, to)
		if it == nil {
			return
		}
		defer func() { t.check(it.Close()) }()
		stored, wanted := it.First(), true
		yieldStoredBelow := func(limit []byte) {
			for wanted && stored && bytes.Compare(it.Key(), limit) < 0 {
				wanted = t.visit(it, yield)
				stored = wanted && it.Next()
			}
		}
		t.overlay.entries.AscendRange(probe(from), probe(to), func(e *entry) bool {
			yieldStoredBelow(e.Key)
			if stored && bytes.Equal(it.Key(), e.Key) {
				stored = it.Next()
			}
			wanted = wanted && (e.Delete || yield(e.Key, e.Value))
			return wanted
		})
		yieldStoredBelow(to)
	}
}

// Set writes a key. It keeps both slices.
func (t *Txn) Set(key, value []byte) { t.write(&entry{Write{Key: key, Value: value}, t.txid}) }

// Delete removes a key, which need not exist.
func (t *Txn) Delete(key []byte) { t.write(&entry{Write{Key: key, Delete: true}, t.txid}) }

func (t *Txn) write(e *entry) {
	old, ok := t.overlay.entries.ReplaceOrInsert(e)
	if ok && old.txid == t.txid {
		old.Value, old.Delete = e.Value, e.Delete
		t.overlay.entries.ReplaceOrInsert(old)
		return
	}
	if ok {
		t.shadowed = append(t.shadowed, old)
	}
	t.written = append(t.written, e)
}

// Len is the number of keys written so far.
func (t *Txn) Len() int { return len(t.written) }

// Writes is the write set, each key once.
func (t *Txn) Writes() []*Write {
	writes := make([]*Write, len(t.written))
	for i, e := range t.written {
		writes[i] = &e.Write
	}
	return writes
}

// Undo takes back every write. The Txn can go on.
func (t *Txn) Undo() {
	for _, e := range t.written {
		t.overlay.entries.Delete(e)
	}
	for _, e := range t.shadowed {
		t.overlay.entries.ReplaceOrInsert(e)
	}
	t.written, t.shadowed = nil, nil
}

// Keep leaves the writes in the overlay until they are retired.
func (t *Txn) Keep() { t.overlay.flying = append(t.overlay.flying, t.written...) }
