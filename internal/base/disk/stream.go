package disk

import (
	"errors"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// directUnit is what direct I/O takes whole multiples of.
	directUnit = 4096
	// boundary is where writes should end. Disks that keep their space in larger pieces than pages are slower otherwise.
	boundary = 64 << 10
	// stageSize is that of a huge page, which a disk takes as one piece.
	stageSize = 2 << 20
)

// Stream writes a file from its start, past the kernel's cache where the filesystem allows. That
// spares the processor, and does not push out what is being read. The file may end in up to 4,095
// zeros more than were written. It must be flushed, then synced as ever, and until End used for nothing else.
type Stream struct {
	file   File
	direct bool
	// The next write is at start, and begins with tail, the last bytes appended. They are fewer than a
	// boundary's. The file has them all unless the stream is holding, and less than a unit of them if it is.
	start   int64
	tail    []byte
	holding bool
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

// Append adds p. Unless it is to flush, it may hold back the bytes after the last boundary, which a
// later call writes. After a failure it may be tried again.
func (s *Stream) Append(p []byte, flush bool) error {
	if s.direct {
		// A filesystem may take the flag, and then want larger units.
		if err := s.appendDirectly(p, flush); !errors.Is(err, unix.EINVAL) {
			return err
		} else if err := s.End(); err != nil {
			return err
		}
	}
	if len(s.tail) > 0 {
		p = slices.Concat(s.tail, p)
	}
	_, err := s.file.WriteAt(p, s.start)
	if err == nil {
		s.start, s.tail, s.holding = s.start+int64(len(p)), nil, false
	}
	return err
}

// Holding reports whether the file lacks bytes that were appended.
func (s *Stream) Holding() bool { return s.holding }

func (s *Stream) appendDirectly(p []byte, flush bool) error {
	stage, giveBack := borrowStage(min(len(s.tail)+len(p)+directUnit, stageSize))
	defer giveBack()
	start, tail := s.start, s.tail
	for {
		part := p[:min(len(p), stageSize-boundary)]
		p = p[len(part):]
		staged := append(append(stage[:0], tail...), part...)
		// The first done bytes are never written again.
		done := max(int((start+int64(len(staged)))/boundary*boundary-start), 0)
		write := done
		if flush && len(p) == 0 {
			done, write = len(staged)/directUnit*directUnit, (len(staged)+directUnit-1)/directUnit*directUnit
			clear(stage[len(staged):write])
		}
		if _, err := s.file.WriteAt(stage[:write], start); err != nil {
			return err
		}
		start, tail = start+int64(done), slices.Clone(staged[done:])
		if len(p) == 0 {
			s.start, s.tail, s.holding = start, tail, write < len(staged)
			return nil
		}
	}
}

// stages are the huge pages that a process may keep. Each is mapped when all before it are first in use at once.
var stages [4]struct {
	sync.Mutex
	page []byte
}

// borrowStage returns aligned memory. It never waits, as a stalled disk may have all the huge pages.
func borrowStage(size int) (stage []byte, giveBack func()) {
	for i := range stages {
		s := &stages[i]
		if !s.TryLock() {
			continue
		}
		if s.page == nil {
			s.page, _ = unix.Mmap(-1, 0, stageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON) // nil if it fails
			_ = unix.Madvise(s.page, unix.MADV_HUGEPAGE)                                                            // small pages serve too
		}
		if s.page != nil {
			return s.page, s.Unlock
		}
		s.Unlock()
	}
	room := make([]byte, size+directUnit)
	return room[-uintptr(unsafe.Pointer(&room[0]))%directUnit:], func() {}
}
