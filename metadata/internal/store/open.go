package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// markPrefix starts the name of an empty file among Pebble's, which ends with the
// last checkpoint's txid. Pebble takes a damaged manifest for one that a crash cut
// short: it would open an older state, and delete the newer tables. The mark tells
// the two apart, and being only a name it has no bytes to rot.
const markPrefix = "checkpoint-"

// Open opens the store under dir, or starts an empty one. A state that will not open
// is no error: it is left as it is, and see Closed. markFormat, unless nil, is called
// before a format is first stored, and must durably keep older releases from the state.
func Open(fs vfs.FS, dir string, log *slog.Logger, markFormat func(uint32) error) (*Store, error) {
	s := &Store{fs: fs, dir: dir, log: log, markFormat: markFormat, noted: 1}
	if err := fs.RemoveAll(s.path(incomingDir)); err != nil {
		return nil, err
	}
	s.applied.Store(1) // it must not pass for empty before that is known
	_ = s.Reopen()     // Closed has it
	return s, nil
}

// Reopen closes the state if it is open, waiting for its views, and opens what is on disk.
func (s *Store) Reopen() error {
	if err := s.Close(); err != nil {
		s.log.Warn("the state did not close cleanly", "error", err)
	}
	var db *database
	err := s.finishReplace()
	if err == nil {
		db, err = s.openState()
	}
	if err != nil && !errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("cannot open the state in %s: %w", s.dir, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current, s.closed = db, err
	return err
}

func (s *Store) openState() (*database, error) {
	dir := s.path(stateDir)
	names, err := s.fs.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	mark, marked := lastMark(names)
	if marked {
		s.durable.Store(mark)
		s.applied.Store(mark)
	}
	switch {
	case len(names) == 0:
		if err = s.fs.MkdirAll(dir, 0o700); err == nil {
			err = errors.Join(s.syncDir(s.dir), s.mark(stateDir, 0))
		}
	case marked:
		err = s.inspect(names, mark)
	default:
		// An older release leaves no mark, so only a whole manifest will do.
		if err = s.verifyManifest(); err == nil {
			err = s.inspect(names, 0)
		}
	}
	if err != nil {
		return nil, err
	}
	db, err := s.openPebble(stateDir, false)
	if err != nil {
		return nil, classify(dir, err)
	}
	view := db.view()
	txid, epoch := view.Txid(), ids.Epoch(0)
	if value, ok := view.Get(epochKey); ok {
		epoch = ids.Epoch(binary.BigEndian.Uint64(value))
	}
	if err = view.err; err == nil {
		err = s.mark(stateDir, uint64(txid))
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	s.epoch = epoch
	s.applied.Store(uint64(txid))
	s.durable.Store(uint64(txid))
	return db, nil
}

// inspect makes sure that the state reaches its mark before Pebble may change it.
func (s *Store) inspect(names []string, mark uint64) error {
	dir := s.path(stateDir)
	for _, name := range names {
		var err error
		switch path := s.fs.PathJoin(dir, name); {
		case strings.HasPrefix(name, "OPTIONS-") || strings.HasSuffix(name, ".log"):
			// Pebble writes these anew at each start, and they hold nothing of ours.
			// All that they could do is to rot, and keep it from opening.
			err = s.fs.Remove(path)
		case strings.HasPrefix(name, "MANIFEST-"):
			// The last process may have died before syncing what will now be marked.
			err = syncAndClose(s.fs.Open(path))
		}
		if err != nil {
			return err
		}
	}
	if mark == 0 {
		return nil
	}
	db, err := s.openPebble(stateDir, true)
	if err != nil {
		return classify(dir, err)
	}
	view := db.view()
	if txid := view.Txid(); uint64(txid) < mark {
		view.Fail(damaged(dir, fmt.Errorf("its manifest ends at txid %d, and its last checkpoint was at %d", txid, mark)))
	}
	return errors.Join(view.err, db.Close())
}

func lastMark(names []string) (txid uint64, found bool) {
	for _, name := range names {
		if digits, ok := strings.CutPrefix(name, markPrefix); ok {
			if n, err := strconv.ParseUint(digits, 10, 64); err == nil {
				txid, found = max(txid, n), true
			}
		}
	}
	return txid, found
}

// mark durably records that a database has flushed the records up to txid.
func (s *Store) mark(name string, txid uint64) error {
	dir := s.path(name)
	names, err := s.fs.List(dir)
	if err != nil {
		return err
	}
	path := func(txid uint64) string { return s.fs.PathJoin(dir, markPrefix+strconv.FormatUint(txid, 10)) }
	switch old, found := lastMark(names); {
	case !found:
		var f io.Closer
		if f, err = s.fs.Create(path(txid), vfs.WriteCategoryUnspecified); err == nil {
			err = f.Close()
		}
	case old != txid:
		err = s.fs.Rename(path(old), path(txid))
	}
	if err != nil {
		return err
	}
	return s.syncDir(dir)
}

func (s *Store) path(name string) string { return s.fs.PathJoin(s.dir, name) }

func (s *Store) syncDir(path string) error { return syncAndClose(s.fs.OpenDir(path)) }

func syncAndClose(f vfs.File, err error) error {
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
