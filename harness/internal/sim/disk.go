package sim

import (
	"errors"
	"io"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
)

// faultyDisk is a process's view of its disk. Syncs take time, any write can be
// its last, and a stall holds up everything.
type faultyDisk struct {
	*process
	disk.FS
}

func (p *process) stall() (resume func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	resumed := make(chan struct{})
	p.resumed = resumed
	return func() { close(resumed) }
}

func (p *process) read() error {
	p.mu.Lock()
	resumed := p.resumed
	p.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-p.life.Done():
		}
	}
	if p.life.Err() != nil {
		return errDead
	}
	return nil
}

func (p *process) write(do func() error) error {
	if err := errors.Join(p.read(), p.spend(&p.writesLeft)); err != nil {
		return err
	}
	return do()
}

func (p *process) sync(do func() error) error {
	p.mu.Lock()
	takes := between(p.dice, 100*time.Microsecond, 4*time.Millisecond)
	p.mu.Unlock()
	time.Sleep(takes)
	return p.write(do)
}

func (d faultyDisk) Create(path string) (f disk.File, err error) {
	err = d.write(func() (err error) {
		f, err = d.FS.Create(path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return faultyFile{d.process, f}, nil
}

func (d faultyDisk) Open(path string) (disk.File, error) {
	if err := d.read(); err != nil {
		return nil, err
	}
	f, err := d.FS.Open(path)
	if err != nil {
		return nil, err
	}
	return faultyFile{d.process, f}, nil
}

func (d faultyDisk) Mkdir(path string) error {
	return d.write(func() error { return d.FS.Mkdir(path) })
}

func (d faultyDisk) Remove(path string) error {
	return d.write(func() error { return d.FS.Remove(path) })
}

func (d faultyDisk) Rename(from, to string) error {
	return d.write(func() error { return d.FS.Rename(from, to) })
}

func (d faultyDisk) SyncDir(dir string) error {
	return d.sync(func() error { return d.FS.SyncDir(dir) })
}

type faultyFile struct {
	process *process
	disk.File
}

func (f faultyFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.process.read(); err != nil {
		return 0, err
	}
	return f.File.ReadAt(p, offset)
}

func (f faultyFile) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.process.write(func() (err error) {
		n, err = f.File.WriteAt(p, offset)
		return err
	})
	return n, err
}

func (f faultyFile) Truncate(size int64) error {
	return f.process.write(func() error { return f.File.Truncate(size) })
}

func (f faultyFile) Sync() error { return f.process.sync(f.File.Sync) }

// eachFile visits the files below dir that are long enough to hold data.
func eachFile(fs disk.FS, dir string, visit func(f disk.File, size int64)) {
	names, _ := fs.List(dir) // a node that has never started has no files
	for _, name := range names {
		f, err := fs.Open(filepath.Join(dir, name))
		if err != nil {
			eachFile(fs, filepath.Join(dir, name), visit)
			continue
		}
		if size, _ := f.Size(); size >= 4096 {
			visit(f, size)
		}
		_ = f.Close()
	}
}

// rot flips a bit in about every other page of about half of a node's files.
func (n *node) rot(dice *rand.Rand) {
	eachFile(n.disk, "/", func(f disk.File, size int64) {
		for range dice.Int64N(2) * (size/8192 + 1) {
			b, at := []byte{0}, dice.Int64N(size)
			if _, err := f.ReadAt(b, at); !errors.Is(err, io.EOF) {
				b[0] ^= 1 << dice.IntN(8)
				_, _ = f.WriteAt(b, at) // a disk in memory fails only when told to
			}
		}
		_ = f.Sync()
	})
}
