package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"

	"github.com/cockroachdb/pebble/v2"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// Reader is a consistent state. After a failure, which Err keeps, keys seem
// absent: whatever was worked out from them must be thrown away.
type Reader interface {
	Get(key []byte) (value []byte, ok bool)
	// Scan yields the keys in [from, to) in order. What it yields is valid only
	// until the next step, and nothing may be written meanwhile.
	Scan(from, to []byte) iter.Seq2[[]byte, []byte]
	// Txid is the last record that is applied.
	Txid() ids.Txid
	Fail(err error)
	Err() error
}

// View reads committed state, for one goroutine at a time.
type View struct {
	reader pebble.Reader
	// shared is the reader, unless that is the live database.
	shared *snapshot
	db     *database
	err    error
}

// View returns the state as it is now. Close it.
func (s *Store) View() (*View, error) {
	db, err := s.useSettled()
	if err != nil {
		return nil, err
	}
	shared := db.snapshot()
	return &View{reader: shared.Snapshot, shared: shared, db: db}, nil
}

// view reads the live database, and is not closed.
func (db *database) view() View { return View{reader: db.DB, db: db} }

// check fails the view with an error of Pebble's, unless that is nil.
func (v *View) check(err error) {
	if err == nil {
		return
	}
	path := "a table"
	if info := pebble.ExtractDataCorruptionInfo(err); info != nil {
		path = info.Path
	}
	v.Fail(v.db.note(classify(path, err)))
}

// visit yields an iterator's pair, and reports whether to go on.
func (v *View) visit(it *pebble.Iterator, yield func(key, value []byte) bool) bool {
	value, err := it.ValueAndErr()
	v.check(err)
	return err == nil && yield(it.Key(), value)
}

// Close ends the view.
func (v *View) Close() {
	v.shared.release()
	v.db.users.Done()
}

// Fail implements Reader.
func (v *View) Fail(err error) {
	if v.err == nil {
		v.err = err
	}
}

// Err implements Reader.
func (v *View) Err() error { return v.err }

// Txid implements Reader.
func (v *View) Txid() ids.Txid {
	if v.shared != nil && v.shared.txid.Load() != 0 {
		return ids.Txid(v.shared.txid.Load())
	}
	value, ok := v.Get(appliedKey)
	if !ok {
		return 0
	}
	txid := binary.BigEndian.Uint64(value)
	if v.shared != nil {
		v.shared.txid.Store(txid)
	}
	return ids.Txid(txid)
}

// Get implements Reader.
func (v *View) Get(key []byte) ([]byte, bool) {
	value, closer, err := v.reader.Get(key)
	if err != nil {
		if !errors.Is(err, pebble.ErrNotFound) {
			v.check(err)
		}
		return nil, false
	}
	value = bytes.Clone(value)
	v.check(closer.Close())
	return value, true
}

// Scan implements Reader.
func (v *View) Scan(from, to []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		it := v.iterate(from, to)
		if it == nil {
			return
		}
		defer func() { v.check(it.Close()) }()
		for ok := it.First(); ok && v.visit(it, yield); {
			ok = it.Next()
		}
	}
}

// All scans every key.
func (v *View) All() iter.Seq2[[]byte, []byte] { return v.Scan(firstKey, lastKey) }

func (v *View) iterate(from, to []byte) *pebble.Iterator {
	if bytes.Compare(from, to) >= 0 {
		return nil
	}
	it, err := v.reader.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	v.check(err)
	return it
}
