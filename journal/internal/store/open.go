package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/journal/internal/protocol"
)

// Open reads and verifies all of dir. What it finds sets the condition:
//
//	no state file and no segment                          BLANK
//	bad bytes after the newest segment's last batch,
//	  with no sound batch header among them               TORN; they are erased
//	any other bad bytes, or a missing file                LOST; nothing is changed
func Open(fs disk.FS, dir string, o Options) (*Log, error) {
	l := newLog(fs, dir, o)
	// The last process may have died between a rename and its sync.
	err := fs.SyncDir(dir)
	if err == nil {
		err = l.load()
	}
	if errors.Is(err, errs.Corrupt) {
		l.closeSegments()
		l.damage, l.index, l.manifest.Condition = err, index{}, protocol.Condition_LOST
		err = nil
	}
	if err != nil {
		l.closeSegments()
		return nil, err
	}
	l.background.Go(l.spares.tend)
	return l, nil
}

func (l *Log) load() error {
	numbers, err := l.list()
	if err != nil {
		return err
	}
	if len(numbers) > 0 {
		l.manifest.Next = slices.Max(numbers) + 1 // for Restart, if the state file is unusable
	}
	m, err := l.file.read()
	switch {
	case errors.Is(err, os.ErrNotExist) && len(numbers) == 0:
		return l.file.write(l.manifest)
	case errors.Is(err, os.ErrNotExist):
		return errs.Corrupt.Errorf("%s is missing", filepath.Join(l.dir, stateName))
	case err != nil:
		return err
	}
	if l.manifest = m; l.manifest.Oldest < l.manifest.Next {
		l.index = newIndex(l.manifest.Base)
	}
	for number := l.manifest.Oldest; number < l.manifest.Next; number++ {
		if err := l.replay(l.segmentPath(number), number+1 == l.manifest.Next); err != nil {
			return err
		}
	}
	// What was read may be only in the kernel's cache, in one copy, or of format 1.
	if err := l.file.write(l.manifest); err != nil {
		return err
	}
	return l.sweep()
}

func (l *Log) list() (numbers []uint64, err error) {
	names, err := l.fs.List(l.dir)
	for _, name := range names {
		digits, found := strings.CutPrefix(name, segmentPrefix)
		if number, err := strconv.ParseUint(digits, 10, 63); found && err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

// sweep disposes of the segments that the manifest does not name.
func (l *Log) sweep() error {
	numbers, err := l.list()
	for _, number := range numbers {
		if number < l.manifest.Oldest || number >= l.manifest.Next {
			err = errors.Join(err, l.spares.release(l.segmentPath(number)))
		}
	}
	return err
}

func (l *Log) openSegment(path string) (*segment, []byte, error) {
	file, err := l.fs.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil, errs.Corrupt.Errorf("%s is missing", path)
	}
	if err != nil {
		return nil, nil, err
	}
	s := &segment{file: file, path: path, end: sector}
	l.segments = append(l.segments, s)
	size, err := file.Size()
	if err != nil {
		return nil, nil, err
	}
	content := make([]byte, max(size, sector))
	if _, err := file.ReadAt(content, 0); err != nil {
		return nil, nil, errs.Corrupt.Errorf("cannot read %s: %w", path, err)
	}
	if s.segmentHeader, err = decodeSegmentHeader(path, content); err != nil {
		return nil, nil, err
	}
	if size < int64(s.Size) {
		return nil, nil, errs.Corrupt.Errorf("%s is cut short", path)
	}
	return s, content, nil
}

func (l *Log) replay(path string, newest bool) error {
	s, content, err := l.openSegment(path)
	if err != nil {
		return err
	}
	lastBatch := s.end
	for {
		b, ok := decodeBatch(content[s.end:], s.seed(s.end))
		if !ok {
			break
		}
		// A log can open with void batches, whose predecessors were trimmed.
		if l.index.holds(b.prev) {
			l.index.add(b, s, s.end)
		} else if len(l.index.batches) > 0 {
			return errs.Corrupt.Errorf("records are missing before byte %d of %s", s.end, path)
		}
		lastBatch, s.end = s.end, s.end+b.size()
	}
	if newest && len(l.index.batches) == 0 && slices.ContainsFunc(l.segments, func(s *segment) bool { return s.end > sector }) {
		return errs.Corrupt.Errorf("the records after %d are missing from %s", l.index.base.Txid, l.dir)
	}
	bad := written(content[s.end:])
	if bad > 0 && (!newest || s.hasBatchAfterEnd(content[:min(s.end+bad+batchHeader, len(content))])) {
		return errs.Corrupt.Errorf("%s is damaged at byte %d", path, s.end)
	}
	if !newest {
		return nil
	}
	// The mark goes first: erasing removes the evidence.
	if bad > 0 && l.manifest.Condition == protocol.Condition_WHOLE {
		l.manifest.Condition = protocol.Condition_TORN
		if err := l.file.write(l.manifest); err != nil {
			return err
		}
	}
	if err := fill(s.file, s.end, s.end+bad); err != nil {
		return err
	}
	// The last batch may be only in the kernel's cache, even marked clean there
	// by a failed sync.
	if _, err := s.file.WriteAt(content[lastBatch:s.end], int64(lastBatch)); err != nil {
		return err
	}
	return s.file.Sync()
}

func (s *segment) hasBatchAfterEnd(content []byte) bool {
	for at := s.end + sector; at < len(content); at += sector {
		if startsBatch(content[at:], s.seed(at)) {
			return true
		}
	}
	return false
}
