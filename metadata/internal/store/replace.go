package store

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
)

// A new state is built in incomingDir and, once durable, renamed to readyDir. From
// then on it takes stateDir's place, across any crash. If the old one is damaged the
// name is mendedDir instead, and the old one becomes DamagedDir.
const (
	stateDir    = "state"
	incomingDir = "state.incoming"
	readyDir    = "state.ready"
	mendedDir   = "state.mended"
	// DamagedDir keeps the last damaged state that was replaced, and no earlier one.
	DamagedDir = "state.damaged"
)

// Replace swaps the whole state for the image whose pages next returns, with the
// writes of amend unless that is nil. It waits for open views. If the image cannot
// be read, the old state stays.
func (s *Store) Replace(next func() (*wire.ImagePage, error), amend func(*Txn)) error {
	return s.build(func(b *builder) error {
		err := b.load(next, s.noteFormat)
		if err == nil && amend != nil {
			err = b.edit(amend)
		}
		return err
	})
}

// Replay is Replace with the records that read gives to apply, from the first on.
func (s *Store) Replay(read func(apply func([]journal.Record) error) error) error {
	return s.build(func(b *builder) error {
		return read(func(records []journal.Record) error {
			checked, err := s.check(b.txid, b.epoch, records, nil)
			if err != nil {
				return err
			}
			batch := b.db.NewBatch()
			checked.addTo(batch)
			b.txid, b.epoch = checked.txid, checked.epoch
			return b.commit(batch)
		})
	})
}

func (s *Store) build(fill func(*builder) error) error {
	// A disk error may have cut an earlier swap short.
	for _, name := range []string{readyDir, mendedDir} {
		if _, err := s.fs.Stat(s.path(name)); err == nil {
			if err := s.Reopen(); err != nil && !errors.Is(err, ErrDamaged) {
				return err
			}
		}
	}
	if err := s.fs.RemoveAll(s.path(incomingDir)); err != nil {
		return err
	}
	if err := s.buildIncoming(fill); err != nil {
		return errors.Join(err, s.fs.RemoveAll(s.path(incomingDir)))
	}
	name := readyDir
	if s.Damage() != nil {
		name = mendedDir
	}
	if err := s.rename(incomingDir, name); err != nil {
		return err
	}
	return s.Reopen()
}

func (s *Store) buildIncoming(fill func(*builder) error) error {
	db, err := s.openPebble(incomingDir, false)
	if err != nil {
		return err
	}
	b := &builder{db: db}
	if err = fill(b); err == nil {
		err = b.flush()
	}
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	return s.mark(incomingDir, uint64(b.txid))
}

// builder fills a new database.
type builder struct {
	db        *database
	txid      ids.Txid
	epoch     ids.Epoch
	unflushed int
}

// commit flushes before Pebble would, so that a full disk is an error and not a stall.
func (b *builder) commit(batch *pebble.Batch) error {
	b.unflushed += batch.Len()
	if err := errors.Join(batch.Commit(pebble.NoSync), batch.Close()); err != nil || b.unflushed < memTableSize/2 {
		return err
	}
	return b.flush()
}

func (b *builder) flush() error {
	b.unflushed = 0
	_, err := b.db.flush(context.Background(), 0)
	return err
}

func (b *builder) load(next func() (*wire.ImagePage, error), noteFormat func(uint32) error) error {
	for {
		page, err := next()
		if err != nil {
			return err
		}
		if page.Format > Format {
			return errs.TooNew.Errorf("the image has format %d and this steadfs reads up to %d: upgrade it", page.Format, Format)
		}
		if err := noteFormat(page.Format); err != nil {
			return err
		}
		batch := b.db.NewBatch()
		for _, pair := range page.Pairs {
			_ = batch.Set(pair.Key, pair.Value, nil) // a batch with no index takes anything
		}
		_ = batch.Set(appliedKey, binary.BigEndian.AppendUint64(nil, page.Txid), nil)
		b.txid = ids.Txid(page.Txid)
		if err := b.commit(batch); err != nil || !page.More {
			return err
		}
	}
}

func (b *builder) edit(amend func(*Txn)) error {
	txn := newOverlay(b.db).Begin(0)
	amend(txn)
	batch := b.db.NewBatch()
	for _, w := range txn.Writes() {
		w.addTo(batch)
	}
	return errors.Join(txn.err, b.commit(batch))
}

func (s *Store) finishReplace() error {
	for _, next := range []string{readyDir, mendedDir} {
		found, err := s.has(next)
		if err == nil && found && next == mendedDir {
			err = s.setAside()
		}
		if err == nil && found {
			if err = s.fs.RemoveAll(s.path(stateDir)); err == nil {
				err = s.rename(next, stateDir)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// setAside may be repeated after a crash.
func (s *Store) setAside() error {
	if found, err := s.has(stateDir); !found {
		return err
	}
	if err := s.fs.RemoveAll(s.path(DamagedDir)); err != nil {
		return err
	}
	return s.rename(stateDir, DamagedDir)
}

func (s *Store) has(name string) (bool, error) {
	_, err := s.fs.Stat(s.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (s *Store) rename(from, to string) error {
	if err := s.fs.Rename(s.path(from), s.path(to)); err != nil {
		return err
	}
	return s.syncDir(s.dir)
}
