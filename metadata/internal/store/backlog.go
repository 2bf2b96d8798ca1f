package store

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/steadfs/steadfs/internal/base/doze"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// Records in a row mostly write the same session, directory and totals, and each write costs a
// walk through a memtable. So applied records gather in a backlog, and only each key's last
// write reaches Pebble. A view or a checkpoint first settles the backlog, and an overlay keeps
// what is in it. A crash loses it, as it does a memtable.
const (
	maxBacklogRecords = 64
	maxBacklogBytes   = 512 << 10
	// maxUncompacted is well below the tables at which Pebble stops writes.
	maxUncompacted = 16
)

// run is records in a row, up to one of this txid and epoch.
type run struct {
	records  []*Record
	bytes    int
	txid     ids.Txid
	epoch    ids.Epoch
	newEpoch bool
}

// backlog's mutex comes before that of the snapshots.
type backlog struct {
	mu   sync.Mutex
	held run
	// first is the txid of its first record, or zero if it has none.
	first atomic.Uint64
	// uncompacted counts the flushes since the last compaction.
	uncompacted atomic.Int32
	flushing    atomic.Bool
}

// hold adds a run to the backlog.
func (db *database) hold(r run) error {
	b := &db.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(r.records) == 0 {
		return nil
	}
	// A reader waits for the backlog, so there is none when a write may stall.
	if b.flushing.Load() || b.uncompacted.Load() >= maxUncompacted || db.problem() != nil {
		if err := db.settleLocked(); err != nil {
			return err
		}
		return db.commitRun(r)
	}
	b.first.CompareAndSwap(0, uint64(r.txid)+1-uint64(len(r.records)))
	b.held = run{append(b.held.records, r.records...), b.held.bytes + r.bytes, r.txid, r.epoch, b.held.newEpoch || r.newEpoch}
	if len(b.held.records) >= maxBacklogRecords || b.held.bytes >= maxBacklogBytes {
		return db.settleLocked()
	}
	return nil
}

// HalfBacklog reports whether Settle is worth calling.
func (s *Store) HalfBacklog() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return false
	}
	first := s.current.backlog.first.Load()
	return first != 0 && s.applied.Load()+1 >= first+maxBacklogRecords/2
}

// Settle is for a caller with time to spare, and saves a later Apply the work. That one reports any failure.
func (s *Store) Settle() {
	if db, err := s.useSettled(); err == nil {
		db.users.Done()
	}
}

// settle gives Pebble all that has been applied.
func (db *database) settle() error {
	if db.backlog.first.Load() == 0 {
		return nil
	}
	db.backlog.mu.Lock()
	defer db.backlog.mu.Unlock()
	return db.settleLocked()
}

func (db *database) settleLocked() error {
	b := &db.backlog
	if len(b.held.records) == 0 {
		return nil
	}
	if err := db.commitRun(b.held); err != nil {
		return err
	}
	b.held = run{}
	b.first.Store(0)
	return nil
}

func (db *database) commitRun(r run) error {
	batch := db.NewBatch()
	defer func() { _ = batch.Close() }()
	r.addTo(batch)
	return db.commit(batch)
}

// watch has Pebble tell of what comes before any stall: a flush that goes on, or many with no compaction.
func (b *backlog) watch(events *pebble.EventListener) {
	events.FlushBegin = func(pebble.FlushInfo) {
		b.flushing.Store(true)
		doze.Forewarn()
	}
	events.FlushEnd = func(info pebble.FlushInfo) {
		b.flushing.Store(info.Err != nil)
		b.uncompacted.Add(1)
	}
	events.CompactionEnd = func(info pebble.CompactionInfo) {
		if info.Err == nil {
			b.uncompacted.Store(0)
		}
	}
}

// settled is the last record up to an applied one that Pebble has.
func (db *database) settled(applied ids.Txid) ids.Txid {
	if first := ids.Txid(db.backlog.first.Load()); first != 0 {
		return min(applied, first-1)
	}
	return applied
}

// addTo cannot fail, as the batch has no index.
func (r run) addTo(batch *pebble.Batch) {
	later := map[string]bool{}
	for i, record := range slices.Backward(r.records) {
		for _, w := range record.Writes { // a record has each key once
			if !later[string(w.Key)] {
				if w.addTo(batch); i > 0 {
					later[string(w.Key)] = true
				}
			}
		}
	}
	if r.newEpoch {
		_ = batch.Set(epochKey, binary.BigEndian.AppendUint64(nil, uint64(r.epoch)), nil)
	}
	_ = batch.Set(appliedKey, binary.BigEndian.AppendUint64(nil, uint64(r.txid)), nil)
}

func (w *Write) addTo(batch *pebble.Batch) {
	if w.Delete {
		_ = batch.Delete(w.Key, nil)
	} else {
		_ = batch.Set(w.Key, w.Value, nil)
	}
}
