package disk

import (
	"errors"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// directUnit is what direct I/O takes whole multiples of.
	directUnit = 4096
	// stageSize is that of a huge page, which a disk takes as one piece.
	stageSize = 2 << 20
)

// Stream writes a file from its start, past the kernel's cache where the filesystem allows. That
// spares the processor, and does not push out what is being read. The file may end in up to 4,095
// zeros more than were written. It must be synced as ever, and until End used for nothing else.
type Stream struct {
	file   File
	direct bool
	// tail is the bytes up to end that do not fill a unit. The next write repeats them.
	end  int64
	tail []byte
}

// NewStream starts a stream.
func NewStream(f File) *Stream {
	s := &Stream{file: f}
	s.direct = s.setFlags(unix.O_DIRECT) == nil
	return s
}

func (s *Stream) setFlags(flags int) error {
	file, onDisk := s.file.(osFile)
	if !onDisk {
		return errors.ErrUnsupported
	}
	return file.control(func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags)
		return err
	})
}

// End makes the file an ordinary one again.
func (s *Stream) End() error {
	if !s.direct {
		return nil
	}
	s.direct = false
	return s.setFlags(0)
}

// Append adds p. After a failure it may be tried again.
func (s *Stream) Append(p []byte) error {
	if s.direct {
		// A filesystem may take the flag, and then want larger units.
		if err := s.appendDirectly(p); s.end > 0 || !errors.Is(err, unix.EINVAL) {
			return err
		} else if err := s.End(); err != nil {
			return err
		}
	}
	_, err := s.file.WriteAt(p, s.end)
	if err == nil {
		s.end += int64(len(p))
	}
	return err
}

func (s *Stream) appendDirectly(p []byte) error {
	st, err := newStage()
	if err != nil {
		return err
	}
	defer stages.Put(st)
	end, tail := s.end, s.tail
	for part := range slices.Chunk(p, stageSize-directUnit) {
		staged := append(append(st.bytes[:0], tail...), part...)
		whole := (len(staged) + directUnit - 1) / directUnit * directUnit
		clear(st.bytes[len(staged):whole])
		if _, err := s.file.WriteAt(st.bytes[:whole], end-int64(len(tail))); err != nil {
			return err
		}
		end, tail = end+int64(len(part)), slices.Clone(staged[len(staged)/directUnit*directUnit:])
	}
	s.end, s.tail = end, tail
	return nil
}

// stage is aligned memory, which lasts as long as it is referred to.
type stage struct{ bytes []byte }

// stages has one for each write that was lately under way. The garbage collector empties it.
var stages sync.Pool

func newStage() (*stage, error) {
	if st, ok := stages.Get().(*stage); ok {
		return st, nil
	}
	mapped, err := unix.Mmap(-1, 0, stageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	_ = unix.Madvise(mapped, unix.MADV_HUGEPAGE) // small pages serve too
	st := &stage{mapped}
	runtime.AddCleanup(st, func(mapped []byte) { _ = unix.Munmap(mapped) }, mapped)
	return st, nil
}
