package store

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/journal/internal/protocol"
)

// spareNames are the segments that are made ahead of time. The log can go round for
// ever in one of them and its newest segment. The other is kept for a new writer,
// which must append before it can trim.
var spareNames = [...]string{"spare", "spare-2"}

// fullBelow is the free space under which a disk counts as full.
const fullBelow = 1 << 20

// spares is the room that the log has set aside. A trimmed segment goes back to the
// filesystem only if no spare is missing, as another program may take what is freed.
type spares struct {
	fs  disk.FS
	dir string
	Options
	// working is held while files are made, recycled or deleted. It comes before mu.
	working chan struct{}

	mu    sync.Mutex
	ready [len(spareNames)]*segment
	room  protocol.Room
}

func (p *spares) path(slot int) string { return filepath.Join(p.dir, spareNames[slot]) }

func (p *spares) snapshot() (ready [len(spareNames)]*segment, count int, room protocol.Room) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.ready {
		if s != nil {
			count++
		}
	}
	return p.ready, count, p.room
}

func (p *spares) set(slot int, s *segment) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ready[slot] = s
}

// replenish makes spares until there are so many. It fails with errs.NoSpace if the
// disk has no room for them.
func (p *spares) replenish(wanted int) error {
	for {
		if _, count, _ := p.snapshot(); count >= wanted {
			return nil
		}
		if err := p.addOne(wanted); err != nil {
			return err
		}
	}
}

func (p *spares) addOne(wanted int) (err error) {
	p.working <- struct{}{}
	defer func() { <-p.working }()
	ready, count, _ := p.snapshot()
	if count >= wanted {
		return nil
	}
	for slot, s := range ready {
		if s != nil {
			continue
		}
		if s, err = p.prepare(p.path(slot)); err == nil {
			p.set(slot, s)
			return nil
		}
	}
	return asNoSpace(err)
}

func asNoSpace(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return errs.NoSpace.Errorf("%w", err)
	}
	return err
}

// prepare makes an empty segment, in the file at path if there is one. Zeros are
// written, not just reserved, so that syncing a batch later changes none of the
// filesystem's own records.
func (p *spares) prepare(path string) (_ *segment, err error) {
	s := &segment{segmentHeader: segmentHeader{Salt: rand.Uint32(), Size: uint32(p.SegmentSize)}, path: path, end: sector}
	if s.file, err = p.fs.Open(path); errors.Is(err, os.ErrNotExist) {
		s.file, err = p.create(path)
	}
	if err != nil {
		return nil, err
	}
	if err = zeroOut(s.file, p.SegmentSize); err == nil {
		_, err = s.file.WriteAt(s.encode(), 0)
	}
	if err == nil {
		err = errors.Join(s.file.Truncate(int64(p.SegmentSize)), s.file.Sync())
	}
	if err != nil {
		return nil, errors.Join(err, s.file.Close(), p.fs.Remove(path))
	}
	s.file.Uncache(int64(p.SegmentSize)) // the zeros lie in large pages, which every later sync would have to go through
	return s, nil
}

func zeroOut(f disk.File, size int) (err error) {
	stream := disk.NewStream(f)
	for ; size > 0 && err == nil; size -= len(zeros) {
		err = stream.Append(zeros[:min(size, len(zeros))], true)
	}
	return errors.Join(err, stream.End())
}

// create does not take the disk's last bytes from others for a segment that cannot fit.
func (p *spares) create(path string) (disk.File, error) {
	_, free, err := p.fs.Space(p.dir)
	if err != nil {
		return nil, err
	}
	if free < int64(p.SegmentSize) {
		return nil, &os.PathError{Op: "create", Path: path, Err: syscall.ENOSPC}
	}
	return p.fs.Create(path)
}

// tend makes the spares that are missing, and sees how much room is left. A failing
// disk is reported by the append that needs it.
func (p *spares) tend() {
	starved := errors.Is(p.replenish(len(spareNames)), errs.NoSpace)
	_, free, err := p.fs.Space(p.dir)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch size := int64(p.SegmentSize); {
	case err != nil:
	case starved || free < min(size, fullBelow):
		p.room = protocol.Room_FULL
	case free < 2*size:
		p.room = protocol.Room_TIGHT
	default:
		p.room = protocol.Room_AMPLE
	}
}

// take durably gives a spare the name path. It takes one caller at a time.
func (p *spares) take(path string, evenLast bool) (*segment, error) {
	wanted := len(spareNames)
	if evenLast {
		wanted = 1
	}
	if err := p.replenish(wanted); err != nil {
		return nil, err
	}
	ready, _, _ := p.snapshot()
	slot := slices.IndexFunc(ready[:], func(s *segment) bool { return s != nil })
	s := ready[slot]
	err := p.fs.Rename(s.path, path)
	if p.set(slot, nil); err == nil {
		err = p.fs.SyncDir(p.dir)
	}
	if err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	s.path = path
	return s, nil
}

// release disposes of a segment that the manifest does not name and nobody has open.
func (p *spares) release(path string) error {
	p.working <- struct{}{}
	defer func() { <-p.working }()
	ready, _, _ := p.snapshot()
	names, err := p.fs.List(p.dir)
	if err != nil || !slices.Contains(names, filepath.Base(path)) {
		return err
	}
	for slot, name := range spareNames {
		if p.Recycle && ready[slot] == nil && !slices.Contains(names, name) {
			return p.fs.Rename(path, p.path(slot))
		}
	}
	return p.fs.Remove(path)
}

func (p *spares) close() {
	ready, _, _ := p.snapshot()
	for _, s := range ready {
		if s != nil {
			_ = s.file.Close() // it holds nothing
		}
	}
}
