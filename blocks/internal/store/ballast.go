package store

import (
	"path/filepath"

	"github.com/steadfs/steadfs/internal/base/disk"
)

// Any program can take a disk's reserve, so each disk also has a ballast. It is
// lent only for a copy of a block's end, and the cut of that block pays it back.
const (
	ballastFile = "ballast"
	// The ballast is a hundredth of the disk, up to maxBallast.
	maxBallast = 16 << 20
	// ballastStep is released each time that a borrower still finds the disk full.
	ballastStep = 128 << 10
)

// Purpose says what room a new shard may use.
type Purpose int

const (
	// Plain leaves the reserve free.
	Plain Purpose = iota
	// Reclaiming is for a copy that frees more than it takes. It may use half of the reserve.
	Reclaiming
	// Borrowing is for the end of a block that this node will then cut. It uses the ballast.
	Borrowing
)

func (s *Store) loadBallast(v *volume) (err error) {
	v.ballastSize = min(v.total/100, maxBallast)
	if v.ballast, err = disk.NewBallast(s.fs, filepath.Join(v.dir, ballastFile), v.ballastSize); err != nil {
		return err
	}
	return s.restock(v)
}

// lendable is what the ballast holds now.
func (v *volume) lendable() int64 { return v.ballastSize - v.ballast.Missing() }

// write runs an operation that takes size bytes and is safe to repeat.
func (v *volume) write(purpose Purpose, size int64, op func() error) error {
	if purpose != Borrowing {
		return op()
	}
	// The ballast goes first, as the last free bytes may be another daemon's.
	if size > 0 {
		if _, err := v.ballast.Release(size); err != nil {
			return err
		}
	}
	return v.ballast.Spend(ballastStep, op)
}

// restock grows the ballast, but not into the last free bytes, which another
// daemon on the disk may just have released for itself.
func (s *Store) restock(v *volume) error {
	s.mu.Lock()
	spare := s.reserve(v) / 4
	s.mu.Unlock()
	return s.fillBallast(v, spare)
}

// freed follows the cut or removal of a shard. The ballast is paid back at once,
// and the order's result then comes with the space that it has freed.
func (s *Store) freed(v *volume) error { return s.fillBallast(v, 0) }

func (s *Store) fillBallast(v *volume, spare int64) error {
	// A filesystem that cannot preallocate still stores shards. Heartbeats say what is held.
	_ = v.ballast.Fill(spare)
	return s.measure(v)
}
