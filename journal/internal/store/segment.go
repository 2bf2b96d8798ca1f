package store

import (
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/steadfs/steadfs/internal/base/disk"
)

const segmentPrefix = "segment-"

// segment is one file of batches. Only a batch too big for an empty segment
// passes its Size.
type segment struct {
	segmentHeader
	file disk.File
	path string
	end  int // where the next batch goes
	// retired is set before the file is reused, so that a late reader blames no disk.
	retired atomic.Bool
}

func (s *segment) retire() {
	s.retired.Store(true)
	_ = s.file.Close() // nothing acknowledged is unsynced
}

func (s *segment) seed(offset int) uint32 { return s.Salt + uint32(offset) }

func (l *Log) segmentPath(number uint64) string {
	return filepath.Join(l.dir, fmt.Sprintf("%s%012d", segmentPrefix, number))
}

// page is the least that the kernel caches.
const page = 4 << 10

// padded adds the zeros that follow a batch in a page that it begins. The kernel would
// first read a page that is written in part, if it has let go of it.
func (s *segment) padded(batch []byte) []byte {
	end := s.end + len(batch)
	if begun := end / page * page; begun >= s.end && begun < end && begun+page <= int(s.Size) {
		return append(batch, zeros[:begun+page-end]...)
	}
	return batch
}

// fill writes zeros.
func fill(f disk.File, from, to int) error {
	for ; from < to; from += len(zeros) {
		if _, err := f.WriteAt(zeros[:min(len(zeros), to-from)], int64(from)); err != nil {
			return err
		}
	}
	return nil
}

// nextSegment durably names an empty segment, which the caller then adds to
// the manifest.
func (l *Log) nextSegment(evenLast bool) (*segment, error) {
	s, err := l.spares.take(l.segmentPath(l.manifest.Next), evenLast)
	if err == nil {
		l.background.Go(l.spares.tend) // zero-filling stays off the path of a commit
	}
	return s, err
}

// discard disposes of segments that the manifest no longer names.
func (l *Log) discard(segments []*segment) {
	l.background.Go(func() {
		for _, s := range segments {
			s.retire()
			_ = l.spares.release(s.path) // the next Open sweeps what is left
		}
		l.spares.tend()
	})
}
