package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2"

	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/wire"
)

// A new state is built in incomingDir and, once durable, renamed to readyDir.
// From then on it takes stateDir's place, across any crash.
const (
	stateDir    = "state"
	incomingDir = "state.incoming"
	readyDir    = "state.ready"
)

const pageSize = 1 << 20

// Page returns the part of the view's image that follows a key.
func (v *View) Page(after []byte) (*wire.ImagePage, error) {
	page := &wire.ImagePage{Format: Format, Txid: uint64(v.Txid())}
	from := firstKey
	if len(after) > 0 {
		from = append(bytes.Clone(after), 0)
	}
	size := 0
	for key, value := range v.Scan(from, lastKey) {
		if page.More = size >= pageSize; page.More {
			break
		}
		page.Pairs = append(page.Pairs, &wire.Pair{Key: bytes.Clone(key), Value: bytes.Clone(value)})
		size += len(key) + len(value)
	}
	return page, v.err
}

// Replace swaps the whole state for the image whose pages next returns, with the
// writes of amend unless that is nil. It waits for open views. If the image cannot
// be read, the old state stays.
func (s *Store) Replace(next func() (*wire.ImagePage, error), amend func(*Txn)) error {
	// A disk error may have cut an earlier swap short.
	if _, err := s.fs.Stat(s.fs.PathJoin(s.dir, readyDir)); err == nil {
		if err := s.swap(); err != nil {
			return err
		}
	}
	if err := s.fs.RemoveAll(s.fs.PathJoin(s.dir, incomingDir)); err != nil {
		return err
	}
	db, err := s.openPebble(incomingDir)
	if err != nil {
		return err
	}
	err = load(db, next)
	if err == nil && amend != nil {
		err = edit(db, amend)
	}
	if err == nil {
		err = db.Flush()
	}
	if err := errors.Join(err, db.Close()); err != nil {
		return errors.Join(err, s.fs.RemoveAll(s.fs.PathJoin(s.dir, incomingDir)))
	}
	if err := s.rename(incomingDir, readyDir); err != nil {
		return err
	}
	return s.swap()
}

func (s *Store) swap() error {
	if err := errors.Join(s.Close(), s.finishReplace()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.openCurrent()
}

func load(db *pebble.DB, next func() (*wire.ImagePage, error)) error {
	for {
		page, err := next()
		if err != nil {
			return err
		}
		if page.Format > Format {
			return errs.TooNew.Errorf("the image has format %d and this steadfs reads up to %d: upgrade it", page.Format, Format)
		}
		batch := db.NewBatch()
		for _, pair := range page.Pairs {
			_ = batch.Set(pair.Key, pair.Value, nil) // a batch with no index takes anything
		}
		_ = batch.Set(appliedKey, binary.BigEndian.AppendUint64(nil, page.Txid), nil)
		if err := errors.Join(batch.Commit(pebble.NoSync), batch.Close()); err != nil {
			return err
		}
		if !page.More {
			return nil
		}
	}
}

func edit(db *pebble.DB, amend func(*Txn)) error {
	txn := newOverlay(&database{DB: db}).Begin(0)
	amend(txn)
	batch := db.NewBatch()
	for _, w := range txn.Writes() {
		w.addTo(batch)
	}
	return errors.Join(txn.err, batch.Commit(pebble.NoSync), batch.Close())
}

func (s *Store) finishReplace() error {
	if _, err := s.fs.Stat(s.fs.PathJoin(s.dir, readyDir)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := s.fs.RemoveAll(s.fs.PathJoin(s.dir, stateDir)); err != nil {
		return err
	}
	return s.rename(readyDir, stateDir)
}

func (s *Store) rename(from, to string) error {
	if err := s.fs.Rename(s.fs.PathJoin(s.dir, from), s.fs.PathJoin(s.dir, to)); err != nil {
		return err
	}
	dir, err := s.fs.OpenDir(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
