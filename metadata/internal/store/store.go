// Package store keeps a NameNode's keys and values, and knows nothing of their
// meaning.
//
// Only committed journal records reach it, in order, through Apply. Pebble's own
// log is off: after a crash the store holds the records up to some txid, at
// least the last checkpoint's, and the journal supplies the rest. Writes still in
// flight live in an Overlay, which only mutations see.
//
// Damage is never taken for absence: the read that meets it fails with ErrDamaged,
// and Damage reports it until the state is replaced. A state is deleted or set aside
// only once its replacement is whole and durable.
//
// The last few records may be in a backlog (backlog.go), which no reader can tell.
//
// Store.mu is a leaf: nothing waits, and Pebble is not called, while it is held.
package store

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
)

// Format is the newest version of records, images and the stored state. The version in
// use is the cluster's feature level.
const Format = wire.FeatureLevel

// FormatKey is the one byte of the key that holds the version in use, unless that is 1.
const FormatKey = 2

// FormatOf returns the version that a state is in.
func FormatOf(r Reader) uint32 {
	if value, ok := r.Get([]byte{FormatKey}); ok {
		return uint32(binary.BigEndian.Uint64(value))
	}
	return 1
}

// noteFormat comes before storing anything that an older release must not open.
func (s *Store) noteFormat(format uint32) error {
	if format <= s.noted || s.markFormat == nil {
		return nil
	}
	if err := s.markFormat(format); err != nil {
		return err
	}
	s.noted = format
	return nil
}

// An image is the keys in [firstKey, lastKey). The first is the epoch of the last
// record applied, and the rest are the callers'. The applied txid lies below them.
var (
	appliedKey = []byte{0}
	epochKey   = firstKey
	firstKey   = []byte{1}
	lastKey    = []byte{0xff}
)

// maxAfterDamage bounds the bytes that a damaged state takes on. Its compactions
// fail, so with many more Pebble would stall for good.
const maxAfterDamage = 256 << 20

// Store is the committed state. Checkpoint has one caller at a time, and so have
// Apply, Replace, Replay and Reopen between them.
type Store struct {
	fs  vfs.FS
	dir string
	log *slog.Logger
	// markFormat is Open's argument, and noted the highest format that it has been given.
	markFormat func(uint32) error
	noted      uint32
	warming    atomic.Bool

	mu      sync.Mutex
	current *database
	// closed is why the last attempt to open the state failed.
	closed error

	// epoch is that of the last record applied. It belongs to Apply's caller.
	epoch ids.Epoch

	applied, durable atomic.Uint64
}

// Closed says why the state could not be opened, or nil. While it is closed, Applied
// is the least that it is known to hold.
func (s *Store) Closed() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// Damage is the first damage that was found in the state, or nil.
func (s *Store) Damage() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.current != nil:
		return s.current.damaged()
	case errors.Is(s.closed, ErrDamaged):
		return s.closed
	}
	return nil
}

// Problem is a recent failure to write the state, or nil.
func (s *Store) Problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return nil
	}
	return s.current.problem()
}

// Close waits for open views. What no checkpoint holds is left to the journal.
func (s *Store) Close() error {
	s.mu.Lock()
	db := s.current
	s.current = nil
	s.mu.Unlock()
	if db == nil {
		return nil
	}
	db.users.Wait()
	return db.Close()
}

func (s *Store) use() (*database, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed != nil {
		return nil, s.closed
	}
	if s.current == nil {
		return nil, errs.Unavailable.Errorf("the NameNode's state is being replaced")
	}
	s.current.users.Add(1)
	return s.current, nil
}

// useSettled is use for a reader.
func (s *Store) useSettled() (*database, error) {
	db, err := s.use()
	if err == nil {
		if err = db.settle(); err != nil {
			db.users.Done()
		}
	}
	return db, err
}

// Applied is the last record that the store holds.
func (s *Store) Applied() ids.Txid { return ids.Txid(s.applied.Load()) }

// Durable is the last record that a crash cannot take from the store.
func (s *Store) Durable() ids.Txid { return ids.Txid(s.durable.Load()) }

// Decode reads a journal record. One that opens an epoch has no writes.
func Decode(r journal.Record) (*Record, error) {
	record := new(Record)
	if err := codec.Unmarshal(r.Data, record); err != nil {
		return nil, errs.Corrupt.Errorf("journal record %d is unreadable: %w", r.Txid, err)
	}
	if record.Format > Format {
		return nil, errs.TooNew.Errorf("journal record %d has format %d and this steadfs reads up to %d: upgrade it", r.Txid, record.Format, Format)
	}
	return record, nil
}

// Apply stores the committed records that follow Applied, all at once, and then
// shows observe, unless it is nil, each of them.
func (s *Store) Apply(records []journal.Record, observe func(ids.Txid, *Record)) error {
	return s.ApplyDecoded(records, nil, observe)
}

// ApplyDecoded is Apply for a caller that may have the records as they were before it encoded them.
func (s *Store) ApplyDecoded(records []journal.Record, decoded []*Record, observe func(ids.Txid, *Record)) error {
	db, err := s.use()
	if err != nil {
		return err
	}
	defer db.users.Done()
	run, err := s.check(s.Applied(), s.epoch, records, decoded)
	if err != nil {
		return err
	}
	if damage := db.damaged(); damage != nil {
		if db.afterDamage += run.bytes; db.afterDamage > maxAfterDamage {
			return damage
		}
	}
	if err := db.hold(run); err != nil {
		return err
	}
	s.epoch = run.epoch
	s.applied.Store(uint64(run.txid))
	if observe != nil {
		for i, record := range run.records {
			observe(records[i].Txid, record)
		}
	}
	return nil
}

// check returns the records as a run that follows one of this txid and epoch.
func (s *Store) check(txid ids.Txid, epoch ids.Epoch, records []journal.Record, decoded []*Record) (run, error) {
	checked := run{records: decoded, txid: txid, epoch: epoch}
	for i, r := range records {
		if checked.txid++; r.Txid != checked.txid {
			return run{}, errs.Internal.Errorf("the journal gave record %d where %d was due", r.Txid, checked.txid)
		}
		if r.Follows != 0 && checked.epoch != 0 && r.Follows != checked.epoch {
			return run{}, errs.Corrupt.Errorf("this NameNode has applied a record %d of epoch %d, and the journal's is of epoch %d: "+
				"to follow the journal's history, stop it and run 'steadfs namenode -bootstrapStandby -force', which saves its own as a backup", r.Txid-1, checked.epoch, r.Follows)
		}
		checked.newEpoch, checked.epoch, checked.bytes = checked.newEpoch || r.Epoch != checked.epoch, r.Epoch, checked.bytes+len(r.Data)
		if i == len(checked.records) {
			record, err := Decode(r)
			if err != nil {
				return run{}, err
			}
			checked.records = append(checked.records, record)
		}
		if err := s.noteFormat(checked.records[i].Format); err != nil {
			return run{}, err
		}
	}
	return checked, nil
}

// Checkpoint makes all that is applied durable.
func (s *Store) Checkpoint(ctx context.Context) error {
	db, err := s.use()
	if err != nil {
		return err
	}
	defer db.users.Done()
	txid := s.applied.Load()
	if err := db.settle(); err != nil {
		return err
	}
	for s.durable.Load() < txid {
		flushed, err := db.flush(ctx, txid)
		if err != nil {
			return err
		}
		if err := s.mark(stateDir, flushed); err != nil {
			return err
		}
		s.durable.Store(flushed)
	}
	return nil
}
