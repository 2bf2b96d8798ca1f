package disk

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
)

// IsFull reports whether err means that a disk, or the user's quota on it, is full.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// Ballast is a file that only takes up room, so that its owner still has some when
// another program has filled the disk. Whoever writes next gets what is released,
// so release little at a time, and just before it is needed.
type Ballast struct {
	fs   FS
	path string
	size int64

	mu sync.Mutex
	// held is written under mu.
	held atomic.Int64
}

// NewBallast returns the ballast at path, which should come to hold size bytes.
// It holds what an earlier process left there, until Fill.
func NewBallast(fs FS, path string, size int64) (*Ballast, error) {
	b := &Ballast{fs: fs, path: path, size: size}
	return b, b.measure()
}

func (b *Ballast) measure() error {
	held, err := b.fs.Reserved(b.path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	b.held.Store(held)
	return nil
}

// resize measures afterwards, as an allocation that fails may have got part of the way.
func (b *Ballast) resize(size int64) error {
	return errors.Join(b.fs.Reserve(b.path, size), b.measure())
}

// Missing is how far the ballast is below its size. It never waits for the disk.
func (b *Ballast) Missing() int64 { return max(b.size-b.held.Load(), 0) }

// Fill grows the ballast as far as it can while leaving spare bytes free. A full
// disk is no error: see Missing.
func (b *Ballast) Fill(spare int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.Missing() == 0 {
		return nil
	}
	_, free, err := b.fs.Space(filepath.Dir(b.path))
	if err != nil || free <= spare {
		return err
	}
	if err := b.resize(b.held.Load() + min(b.Missing(), free-spare)); !IsFull(err) {
		return err
	}
	return nil
}

// Release gives up to n bytes back to the disk, and returns how many.
func (b *Ballast) Release(n int64) (freed int64, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	held := b.held.Load()
	if held == 0 {
		return 0, nil
	}
	err = b.resize(max(held-n, 0))
	return held - b.held.Load(), err
}

// Spend runs op, which must be safe to repeat. Each time that op finds the disk
// full it releases step bytes and runs it again, until the ballast is gone.
func (b *Ballast) Spend(step int64, op func() error) error {
	for {
		err := op()
		if !IsFull(err) {
			return err
		}
		if freed, failure := b.Release(step); freed <= 0 {
			return errors.Join(err, failure)
		}
	}
}
