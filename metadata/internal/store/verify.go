package store

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// Verify rereads the state's files from the disk, and Damage then has what it found.
// It calls pace with the size of each read, and stops if that fails. It holds up
// nothing while it waits.
func (s *Store) Verify(ctx context.Context, pace func(bytes int) error) error {
	db, tables, err := s.tables()
	if err != nil {
		return err
	}
	for _, path := range tables {
		err := s.verifyTable(ctx, path, pace)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil {
			continue
		}
		// A compaction, or another state, may have taken the table's place.
		if same, live, _ := s.tables(); same == db && slices.Contains(live, path) {
			return db.note(classify(path, err))
		}
	}
	if err := s.verifyManifest(); err == nil {
		return nil
	}
	// It may have been in the middle of a write. Reading the tables' list waits for
	// no write, but asking for the metrics does.
	db, err = s.use()
	if err != nil {
		return err
	}
	defer db.users.Done()
	db.Metrics()
	return db.note(s.verifyManifest())
}

// note remembers err if it is damage, and returns it.
func (c *condition) note(err error) error {
	if errors.Is(err, ErrDamaged) {
		c.setDamage(err)
	}
	return err
}

// tables lists the files that hold the state now.
func (s *Store) tables() (db *database, paths []string, err error) {
	if db, err = s.use(); err != nil {
		return nil, nil, err
	}
	defer db.users.Done()
	levels, err := db.SSTables()
	for _, table := range slices.Concat(levels...) {
		paths = append(paths, s.fs.PathJoin(s.path(stateDir), table.BackingSSTNum.String()+tableSuffix))
	}
	return db, paths, err
}

// openUncached opens a file whose next reads come from the disk: a good copy in the
// page cache would hide rot until every machine restarts.
func (s *Store) openUncached(path string) (vfs.File, error) {
	f, err := s.fs.Open(path)
	if err == nil && f.Fd() != vfs.InvalidFd {
		_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) // only a hint
	}
	return f, err
}

func (s *Store) verifyTable(ctx context.Context, path string, pace func(int) error) (err error) {
	f, err := s.openUncached(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // it was only read
	defer catch(&err)
	readable, err := sstable.NewSimpleReadable(pacedFile{f, pace})
	if err != nil {
		return err
	}
	options := newOptions(s.fs)
	options.EnsureDefaults()
	reader, err := sstable.NewReader(ctx, readable, options.MakeReaderOptions())
	if err != nil {
		return err
	}
	return errors.Join(reader.ValidateBlockChecksums(), reader.Close())
}

// pacedFile leaves closing to its owner.
type pacedFile struct {
	vfs.File
	pace func(int) error
}

func (pacedFile) Close() error { return nil }

func (f pacedFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.pace(len(p)); err != nil {
		return 0, err
	}
	return f.File.ReadAt(p, offset)
}

// verifyManifest fails unless every record of the manifest is whole.
func (s *Store) verifyManifest() error {
	dir := s.path(stateDir)
	found, err := pebble.Peek(dir, s.fs)
	if err != nil {
		return classify(dir, err)
	}
	if !found.Exists {
		return damaged(dir, errors.New("it has no manifest"))
	}
	f, err := s.openUncached(found.ManifestFilename)
	if err != nil {
		return classify(found.ManifestFilename, err)
	}
	defer func() { _ = f.Close() }() // it was only read
	for records := record.NewReader(f, 0); ; {
		r, err := records.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, err = io.Copy(io.Discard, r)
		}
		if err != nil {
			return classify(found.ManifestFilename, err)
		}
	}
}
