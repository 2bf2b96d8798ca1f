// Package store keeps a NameNode's keys and values, and knows nothing of their
// meaning.
//
// Only committed journal records reach it, in order, through Apply. Pebble's own
// log is off: after a crash the store holds the records up to some txid, at
// least the last checkpoint's, and the journal supplies the rest. Writes still in
// flight live in an Overlay, which only mutations see.
package store

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/journal"
)

// Format is the version of records, images and the stored state.
const Format = 1

// An image is the keys in [firstKey, lastKey). The first is the epoch of the last
// record applied, and the rest are the callers'. The applied txid lies below them.
var (
	appliedKey = []byte{0}
	epochKey   = firstKey
	firstKey   = []byte{1}
	lastKey    = []byte{0xff}
)

// Store is the committed state. Apply, Checkpoint and Replace each have one
// caller at a time, and Replace never overlaps Apply.
type Store struct {
	fs     vfs.FS
	dir    string
	log    *slog.Logger
	health health

	mu      sync.Mutex
	current *database
	// epoch is that of the last record applied.
	epoch ids.Epoch

	applied, durable atomic.Uint64
}

// database is one Pebble instance, which stays open while it has users.
type database struct {
	*pebble.DB
	users sync.WaitGroup
}

// Open opens the store under dir, or starts an empty one.
func Open(fs vfs.FS, dir string, log *slog.Logger) (*Store, error) {
	s := &Store{fs: fs, dir: dir, log: log}
	if err := s.finishReplace(); err != nil {
		return nil, err
	}
	return s, s.openCurrent()
}

func (s *Store) openCurrent() error {
	db, err := s.openPebble(stateDir)
	if err != nil {
		return errs.Corrupt.Errorf("cannot open the state in %s: %w; move the directory away, and this NameNode will copy another's", s.dir, err)
	}
	view := View{reader: db}
	txid := view.Txid()
	if value, ok := view.Get(epochKey); ok {
		s.epoch = ids.Epoch(binary.BigEndian.Uint64(value))
	}
	if view.err != nil {
		return errors.Join(view.err, db.Close())
	}
	s.applied.Store(uint64(txid))
	s.durable.Store(uint64(txid))
	s.current = &database{DB: db}
	return nil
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
	if s.current == nil {
		return nil, errs.Unavailable.Errorf("the NameNode's state is being replaced")
	}
	s.current.users.Add(1)
	return s.current, nil
}

// Applied is the last record that the store holds.
func (s *Store) Applied() ids.Txid { return ids.Txid(s.applied.Load()) }

// Durable is the last record that a crash cannot take from the store.
func (s *Store) Durable() ids.Txid { return ids.Txid(s.durable.Load()) }

// Decode reads a journal record. One that opens an epoch has no writes.
func Decode(r journal.Record) (*Record, error) {
	record := new(Record)
	if err := proto.Unmarshal(r.Data, record); err != nil {
		return nil, errs.Corrupt.Errorf("journal record %d is unreadable: %w", r.Txid, err)
	}
	if record.Format > Format {
		return nil, errs.TooNew.Errorf("journal record %d has format %d and this steadfs reads up to %d: upgrade it", r.Txid, record.Format, Format)
	}
	return record, nil
}

// Apply stores the committed records that follow Applied, all at once, and then
// shows observe, unless it is nil, each key that they wrote.
func (s *Store) Apply(records []journal.Record, observe func(key []byte)) error {
	db, err := s.use()
	if err != nil {
		return err
	}
	defer db.users.Done()
	batch := db.NewBatch()
	defer func() { _ = batch.Close() }()
	txid, epoch := s.Applied(), s.epoch
	var written [][]byte
	for _, r := range records {
		if txid++; r.Txid != txid {
			return errs.Internal.Errorf("the journal gave record %d where %d was due", r.Txid, txid)
		}
		if r.Follows != 0 && epoch != 0 && r.Follows != epoch {
			return errs.Corrupt.Errorf("this NameNode has applied a record %d of epoch %d, and the journal's is of epoch %d: "+
				"to give up its history for the journal's, stop it and run 'steadfs namenode -bootstrapStandby -force'", txid-1, epoch, r.Follows)
		}
		if r.Epoch != epoch {
			epoch = r.Epoch
			_ = batch.Set(epochKey, binary.BigEndian.AppendUint64(nil, uint64(epoch)), nil)
		}
		record, err := Decode(r)
		if err != nil {
			return err
		}
		for _, w := range record.Writes {
			w.addTo(batch)
			if observe != nil {
				written = append(written, w.Key)
			}
		}
	}
	_ = batch.Set(appliedKey, binary.BigEndian.AppendUint64(nil, uint64(txid)), nil)
	if err := batch.Commit(pebble.NoSync); err != nil {
		return err
	}
	s.epoch = epoch
	s.applied.Store(uint64(txid))
	for _, key := range written {
		observe(key)
	}
	return nil
}

// addTo cannot fail, as the batch has no index.
func (w *Write) addTo(batch *pebble.Batch) {
	if w.Delete {
		_ = batch.Delete(w.Key, nil)
	} else {
		_ = batch.Set(w.Key, w.Value, nil)
	}
}

// Checkpoint makes all that is applied durable.
func (s *Store) Checkpoint(ctx context.Context) error {
	db, err := s.use()
	if err != nil {
		return err
	}
	defer db.users.Done()
	txid := s.applied.Load()
	if txid == s.durable.Load() {
		return nil
	}
	flushed, err := db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
		s.durable.Store(txid)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
