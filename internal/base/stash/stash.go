// Package stash keeps records in memory that outlives the process.
//
// The memory is a file with no name, and lasts while any process has that open. One process
// at a time uses it, and may be killed between any two instructions: a record is then either
// there whole or not at all. Records never change. To change one, put the new one and then
// free the old; the successor finds both, in order.
//
// It holds only what its user has in its own memory too, which bounds it. If it cannot grow
// it is spoiled: the process goes on, and no successor opens it. Stash.mu is a leaf.
package stash

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// version covers the layout here and what every user's records mean. A head may gain
	// fields at its end without a new version, if zero is right for them and they can be ignored.
	version = 1

	// The file is a header, and then chunks. Each chunk is cut into slots of one class.
	headerSize = 64 << 10
	chunkSize  = 4<<20 + 64<<10
	classes    = 14
	// headroom lets a power of two of bytes fit a slot beside their head.
	headroom = 256

	// The memory of large slots is given back once none has been needed for trimAfter.
	largeClass = 8
	trimAfter  = 10 * time.Second
)

func slotSize(class int) int { return 128<<class + min(class/5, 1)*headroom }

type fileHeader struct{ version, spoiled atomic.Uint32 }

// chunkHeader counts the slots that have ever been used. The rest take no memory.
type chunkHeader struct{ class, used atomic.Uint32 }

// slotHeader is followed by a head and a tail. A slot is free while its serial is zero.
type slotHeader struct {
	serial     atomic.Uint64
	kind, head uint16
	tail       uint32
}

const (
	chunkHeaderSize = 64
	slotHeaderSize  = int(unsafe.Sizeof(slotHeader{}))
)

func at[T any](memory []byte) *T { return (*T)(unsafe.Pointer(&memory[0])) }

// MaxTail is the longest tail that is sure to fit a record.
const MaxTail = 128 << (classes - 1)

// Kind says what a record is. Users share the numbers out among themselves.
type Kind uint16

// Stash is safe for concurrent use. A nil Stash keeps nothing.
type Stash struct {
	file   *os.File
	header *fileHeader
	found  []Record

	mu     sync.Mutex
	chunks int
	serial uint64
	free   [classes][][]byte
	// cutting has the chunk of each class that has unused slots.
	cutting [classes][]byte
	// trimming means that a timer runs, and needed that a large slot was taken since it began.
	trimming, needed bool
	// lent has the slots whose tails are on loan, and whether each one's record has been freed.
	lent map[*byte]bool
}

// Create returns the file of an empty stash.
func Create() (*os.File, error) {
	fd, err := unix.MemfdCreate("steadfs-stash", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file, header := os.NewFile(uintptr(fd), "stash"), make([]byte, headerSize)
	at[fileHeader](header).version.Store(version)
	if _, err := file.Write(header); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Check says why Open would refuse a file. Another process may be using it.
func Check(file *os.File) error {
	memory := make([]byte, unsafe.Sizeof(fileHeader{}))
	if _, err := file.ReadAt(memory, 0); err != nil {
		return err
	}
	switch header := at[fileHeader](memory); {
	case header.version.Load() != version:
		return fmt.Errorf("its state has format %d, and this program knows only %d", header.version.Load(), version)
	case header.spoiled.Load() != 0:
		return errors.New("its state was not all kept, for lack of memory or under ulimit -f")
	}
	return nil
}

// Open takes over a stash that no other process is using. It stays mapped for good.
func Open(file *os.File) (*Stash, error) {
	info, err := file.Stat()
	if err = cmp.Or(err, Check(file)); err != nil {
		return nil, err
	}
	s := &Stash{file: file, lent: map[*byte]bool{}}
	memory, err := s.mapping(0, int(info.Size()))
	if err != nil {
		return nil, err
	}
	s.header = at[fileHeader](memory)
	for chunk := range slices.Chunk(memory[headerSize:], chunkSize) {
		s.chunks++
		header := at[chunkHeader](chunk)
		class, used := int(header.class.Load()), int(header.used.Load())
		for i := range used {
			slot := slotIn(chunk, class, i)
			if serial := at[slotHeader](slot).serial.Load(); serial == 0 {
				s.free[class] = append(s.free[class], slot)
			} else {
				s.found, s.serial = append(s.found, Record{s, slot, serial}), max(s.serial, serial)
			}
		}
		if slotIn(chunk, class, used) != nil {
			s.cutting[class] = chunk
		}
	}
	slices.SortFunc(s.found, func(a, b Record) int { return cmp.Compare(a.serial, b.serial) })
	return s, nil
}

func (s *Stash) mapping(offset int64, size int) ([]byte, error) {
	return unix.Mmap(int(s.file.Fd()), offset, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

// slotIn is nil past the chunk's end.
func slotIn(chunk []byte, class, i int) []byte {
	from := chunkHeaderSize + i*slotSize(class)
	if to := from + slotSize(class); to <= len(chunk) {
		return chunk[from:to:to]
	}
	return nil
}

// Found returns the records of some kinds that were there at Open and still are, oldest first.
func (s *Stash) Found(kinds ...Kind) (records []Record) {
	if s == nil {
		return nil
	}
	for _, r := range s.found {
		if at[slotHeader](r.slot).serial.Load() == r.serial && slices.Contains(kinds, r.Kind()) {
			records = append(records, r)
		}
	}
	return records
}

// take returns nil if there is no room.
func (s *Stash) take(size int) (slot []byte, serial uint64) {
	class := 0
	for class < classes && slotSize(class) < size {
		class++
	}
	if class == classes {
		return nil, 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serial++
	s.needed = s.needed || class >= largeClass
	if n := len(s.free[class]); n > 0 {
		slot, s.free[class] = s.free[class][n-1], s.free[class][:n-1]
		return slot, s.serial
	}
	if s.cutting[class] == nil && s.growLocked(class) != nil {
		return nil, 0
	}
	chunk := s.cutting[class]
	used := int(at[chunkHeader](chunk).used.Add(1))
	if slotIn(chunk, class, used) == nil {
		s.cutting[class] = nil
	}
	return slotIn(chunk, class, used-1), s.serial
}

func (s *Stash) growLocked(class int) error {
	offset := headerSize + int64(s.chunks)*chunkSize
	if err := s.file.Truncate(offset + chunkSize); err != nil {
		return err
	}
	chunk, err := s.mapping(offset, chunkSize)
	if err != nil {
		return err
	}
	at[chunkHeader](chunk).class.Store(uint32(class))
	s.chunks, s.cutting[class] = s.chunks+1, chunk
	return nil
}

func (s *Stash) giveBack(slot []byte) {
	class := 0
	for slotSize(class) != len(slot) {
		class++
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, onLoan := s.lent[&slot[0]]; onLoan {
		s.lent[&slot[0]] = true
		return
	}
	if s.free[class] = append(s.free[class], slot); class >= largeClass && !s.trimming {
		s.trimming = true
		time.AfterFunc(trimAfter, s.trim)
	}
}

func (s *Stash) trim() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trimming, s.needed = s.needed, false; s.trimming {
		time.AfterFunc(trimAfter, s.trim)
		return
	}
	page := os.Getpagesize()
	for _, slot := range slices.Concat(s.free[largeClass:]...) {
		whole := slot[min(page-int(uintptr(unsafe.Pointer(&slot[0]))%uintptr(page)), len(slot)):]
		_ = unix.Madvise(whole[:len(whole)/page*page], unix.MADV_REMOVE) // the memory merely stays in use
	}
}

// Record is one that has been put. The zero Record is none.
type Record struct {
	stash  *Stash
	slot   []byte
	serial uint64
}

// Put keeps a head, which is a struct with no pointers, and a tail of up to 1 MiB.
func Put[H any](s *Stash, kind Kind, head H, tail []byte) Record {
	if s == nil {
		return Record{}
	}
	size := int(unsafe.Sizeof(head))
	slot, serial := s.take(slotHeaderSize + size + len(tail))
	if slot == nil {
		s.header.spoiled.Store(1)
		return Record{}
	}
	header := at[slotHeader](slot)
	header.kind, header.head, header.tail = uint16(kind), uint16(size), uint32(len(tail))
	copy(slot[slotHeaderSize:], unsafe.Slice((*byte)(unsafe.Pointer(&head)), size))
	copy(slot[slotHeaderSize+size:], tail)
	header.serial.Store(serial)
	return Record{s, slot, serial}
}

// Head returns the head of a record that has not been freed.
func Head[H any](r Record) (head H) {
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&head)), unsafe.Sizeof(head)), r.slot[slotHeaderSize:][:at[slotHeader](r.slot).head])
	return head
}

// Tail is good until the record is freed.
func (r Record) Tail() []byte {
	header := at[slotHeader](r.slot)
	return r.slot[slotHeaderSize+int(header.head):][:header.tail]
}

// Lend keeps the tail of a record that has not been freed as it is until done is called, even if the
// record is freed before that. It spares the user a copy of its own. A record is lent at most once.
func (r Record) Lend() (tail []byte, done func()) {
	s, key := r.stash, &r.slot[0]
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lent[key] = false
	return r.Tail(), func() {
		s.mu.Lock()
		freed := s.lent[key]
		delete(s.lent, key)
		if s.mu.Unlock(); freed {
			s.giveBack(r.slot)
		}
	}
}

// Kind is that of a record that has not been freed.
func (r Record) Kind() Kind { return Kind(at[slotHeader](r.slot).kind) }

// Serial is higher than that of every earlier record that is still there. It is zero for none.
func (r Record) Serial() uint64 { return r.serial }

// Free ends a record. It may be called again, and for none.
func (r Record) Free() {
	if r.serial != 0 && at[slotHeader](r.slot).serial.CompareAndSwap(r.serial, 0) {
		r.stash.giveBack(r.slot)
	}
}

// Replace frees a record, and has it stand for the next, which has been put by then.
func (r *Record) Replace(next Record) {
	r.Free()
	*r = next
}
