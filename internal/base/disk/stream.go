package disk

import (
	"errors"
	"slices"
	"unsafe"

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
		if err := s.appendDirectly(p); !errors.Is(err, unix.EINVAL) {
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
	stage, giveBack := borrowStage(min(len(p)+2*directUnit, stageSize))
	defer giveBack()
	end, tail := s.end, s.tail
	for part := range slices.Chunk(p, stageSize-directUnit) {
		staged := append(append(stage[:0], tail...), part...)
		whole := (len(staged) + directUnit - 1) / directUnit * directUnit
		clear(stage[len(staged):whole])
		if _, err := s.file.WriteAt(stage[:whole], end-int64(len(tail))); err != nil {
			return err
		}
		end, tail = end+int64(len(part)), slices.Clone(staged[len(staged)/directUnit*directUnit:])
	}
	s.end, s.tail = end, tail
	return nil
}

// stages has a token for each huge page that a process may keep, which is nil until it is first needed.
var stages = func() chan []byte {
	const count = 4
	tokens := make(chan []byte, count)
	for range count {
		tokens <- nil
	}
	return tokens
}()

// borrowStage returns aligned memory. It never waits, as a stalled disk may have all the huge pages.
func borrowStage(size int) (stage []byte, giveBack func()) {
	select {
	case stage = <-stages:
		if stage == nil {
			stage, _ = unix.Mmap(-1, 0, stageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON) // nil if it fails
			_ = unix.Madvise(stage, unix.MADV_HUGEPAGE)                                                            // small pages serve too
		}
		if stage != nil {
			return stage, func() { stages <- stage }
		}
		stages <- nil
	default:
	}
	room := make([]byte, size+directUnit)
	return room[-uintptr(unsafe.Pointer(&room[0]))%directUnit:], func() {}
}
