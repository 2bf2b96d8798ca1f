package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/steadfs/steadfs/internal/disk"
)

const (
	manifestName  = "state"
	spareName     = "spare"
	segmentPrefix = "segment-"
)

// segment is one file of batches. Only a batch too big for an empty segment
// passes its Size.
type segment struct {
	segmentHeader
	file disk.File
	path string
	end  int // where the next batch goes
}

func (s *segment) seed(offset int) uint32 { return s.Salt + uint32(offset) }

func (l *Log) segmentPath(number uint64) string {
	return filepath.Join(l.dir, fmt.Sprintf("%s%012d", segmentPrefix, number))
}

// prepare makes the spare segment. Zeros are written, not just reserved, so
// that syncing a batch later changes none of the filesystem's own records.
func (l *Log) prepare() (*segment, error) {
	s := &segment{
		segmentHeader: segmentHeader{Salt: rand.Uint32(), Size: uint32(l.segmentSize)},
		path:          filepath.Join(l.dir, spareName),
		end:           sector,
	}
	err := l.fs.Remove(s.path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if s.file, err = l.fs.Create(s.path); err != nil {
		return nil, err
	}
	if err = fill(s.file, 0, l.segmentSize); err == nil {
		_, err = s.file.WriteAt(seal(segmentMagic, s.segmentHeader), 0)
	}
	if err == nil {
		err = s.file.Sync()
	}
	if err != nil {
		return nil, errors.Join(err, s.file.Close(), l.fs.Remove(s.path))
	}
	return s, nil
}

// page is how much of a new segment is written at a time: a larger write can be
// cached as one large page, which every later sync would have to go through.
const page = 4 << 10

// fill writes zeros.
func fill(f disk.File, from, to int) error {
	for ; from < to; from += page {
		if _, err := f.WriteAt(zeros[:min(page, to-from)], int64(from)); err != nil {
			return err
		}
	}
	return nil
}

// prepareAhead keeps zero-filling off the path of a commit.
func (l *Log) prepareAhead() {
	l.background.Go(func() {
		s, _ := l.prepare() // nextSegment tries again, and reports the failure
		l.spare <- s
	})
}

// nextSegment durably names an empty segment, which the caller then adds to
// the manifest.
func (l *Log) nextSegment() (s *segment, err error) {
	s = <-l.spare
	defer l.prepareAhead()
	if s == nil {
		if s, err = l.prepare(); err != nil {
			return nil, err
		}
	}
	path := l.segmentPath(l.manifest.Next)
	if err = l.fs.Rename(s.path, path); err == nil {
		err = l.fs.SyncDir(l.dir)
	}
	if err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	s.path = path
	return s, nil
}

// discard deletes segments that the manifest no longer names.
func (l *Log) discard(segments []*segment) {
	l.background.Go(func() {
		for _, s := range segments {
			_ = s.file.Close()
			_ = l.fs.Remove(s.path) // the next Open sweeps what is left
		}
	})
}
