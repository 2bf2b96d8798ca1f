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
	db *database
	// newest has each key's last write, and flying every write that is kept, in txid order.
	newest map[string]*entry
	flying []*entry
	// The first applied of flying, up to the txid retired, have reached the store. They have appliedBytes.
	applied, appliedBytes int
	retired               ids.Txid
	// Most changes scan nothing, so keys are put in order only for a scan. ordered has
	// the keys of the first sorted of flying, but for those that had been applied.
	ordered *btree.BTreeG[string]
	sorted  int
}

type entry struct {
	Write
	key  string
	txid ids.Txid
}

func (e *entry) size() int { return 128 + len(e.Key) + len(e.Value) }

// Overlay returns an empty overlay on the store. Close it.
func (s *Store) Overlay() (*Overlay, error) {
	db, err := s.useSettled()
	if err != nil {
		return nil, err
	}
	return newOverlay(db), nil
}

func newOverlay(db *database) *Overlay {
	return &Overlay{db: db, newest: map[string]*entry{}, ordered: btree.NewOrderedG[string](16)}
}

// Close drops the writes that are in flight.
func (o *Overlay) Close() { o.db.users.Done() }

// warmBytes of applied writes stay: the next mutations mostly read what the last
// ones wrote, and finding it here is cheaper.
const warmBytes = 128 << 10

// Retire forgets old writes up to a txid that the store has applied.
func (o *Overlay) Retire(applied ids.Txid) {
	for o.retired = max(o.retired, o.db.settled(applied)); o.applied < len(o.flying) && o.flying[o.applied].txid <= o.retired; o.applied++ {
		e := o.flying[o.applied]
		if o.appliedBytes += e.size(); o.ordered.Len() > 0 && o.newest[e.key] == e {
			o.ordered.Delete(e.key)
		}
	}
	if o.appliedBytes < 2*warmBytes {
		return
	}
	n := 0
	for ; o.appliedBytes > warmBytes; n++ {
		e := o.flying[n]
		if o.appliedBytes -= e.size(); o.newest[e.key] == e {
			delete(o.newest, e.key)
		}
	}
	o.flying, o.applied, o.sorted = slices.Delete(o.flying, 0, n), o.applied-n, max(o.sorted-n, 0)
}

// Txn builds one write set. It ends, with Keep or Undo, before the overlay's
// next call.
type Txn struct {
	View
	overlay  *Overlay
	txid     ids.Txid
	written  []*entry
	shadowed []*entry
	// sorted is how many of written have their keys in order.
	sorted int
}

// Begin starts the write set of the record that will have txid.
func (o *Overlay) Begin(txid ids.Txid) *Txn {
	return &Txn{View: o.db.view(), overlay: o, txid: txid, written: make([]*entry, 0, 16)}
}

// Get implements Reader.
func (t *Txn) Get(key []byte) ([]byte, bool) {
	if e, ok := t.overlay.newest[string(key)]; ok {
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
		t.sort()
		t.overlay.ordered.AscendRange(string(from), string(to), func(key string) bool {
			e := t.overlay.newest[key]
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

func (t *Txn) sort() {
	o := t.overlay
	for _, e := range o.flying[max(o.sorted, o.applied):] {
		o.ordered.ReplaceOrInsert(e.key)
	}
	for _, e := range t.written[t.sorted:] {
		o.ordered.ReplaceOrInsert(e.key)
	}
	o.sorted, t.sorted = len(o.flying), len(t.written)
}

// Set writes a key. It keeps both slices.
func (t *Txn) Set(key, value []byte) { t.write(key, value, false) }

// Delete removes a key, which need not exist.
func (t *Txn) Delete(key []byte) { t.write(key, nil, true) }

func (t *Txn) write(key, value []byte, remove bool) {
	old := t.overlay.newest[string(key)]
	if old != nil && old.txid == t.txid {
		old.Value, old.Delete = value, remove
		return
	}
	e := &entry{Write: Write{Key: key, Value: value, Delete: remove}, txid: t.txid}
	if old != nil {
		e.key, t.shadowed = old.key, append(t.shadowed, old)
	} else {
		e.key = string(key)
	}
	t.overlay.newest[e.key], t.written = e, append(t.written, e)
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
	o := t.overlay
	for _, e := range t.written {
		delete(o.newest, e.key)
	}
	for _, e := range t.shadowed {
		o.newest[e.key] = e
	}
	for _, e := range t.written[:t.sorted] {
		if old := o.newest[e.key]; old == nil || old.txid <= o.retired {
			o.ordered.Delete(e.key)
		}
	}
	t.written, t.shadowed, t.sorted = nil, nil, 0
}

// Keep leaves the writes in the overlay until they are retired.
func (t *Txn) Keep() { t.overlay.flying = append(t.overlay.flying, t.written...) }
