package store

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/doze"
	"github.com/steadfs/steadfs/internal/base/pace"
)

const (
	// maxWarmed is the tables of some 30 million files.
	maxWarmed = 2 << 30
	warmStep  = 1 << 20
	warmTurn  = 5 * time.Millisecond
	// The tables are read again after coldMisses in coldWithin.
	coldMisses = 256
	coldWithin = 3 * time.Second
)

// KeepWarm is Warm, and again whenever reads are going to the disk while memory lies unused,
// as after a kernel has dropped idle pages. It returns when ctx ends.
func (s *Store) KeepWarm(ctx context.Context) {
	s.prepareHeap()
	for s.Warm(ctx); pace.Sleep(ctx, pace.Next(coldWithin)); {
		var machine unix.Sysinfo_t
		_ = unix.Sysinfo(&machine) // or else no memory counts as free
		s.rewarm(ctx, machine.Freeram*uint64(machine.Unit))
	}
}

// prepareHeap asks for huge pages where Pebble's cache will grow, if the tables are enough to fill it.
// Otherwise each lookup that misses would fault in two small ones. The room is not touched, and costs nothing until it is used.
func (s *Store) prepareHeap() {
	db, err := s.use()
	if err != nil {
		return
	}
	size, _ := db.EstimateDiskUsage(firstKey, lastKey) // zero if it fails
	if db.users.Done(); size >= cacheSize {
		_ = unix.Madvise(make([]byte, cacheSize), unix.MADV_HUGEPAGE) // only a hint
		runtime.GC()                                                  // or the heap's goal would count the room as live
	}
}

func (s *Store) rewarm(ctx context.Context, free uint64) {
	if s.takeMisses() >= coldMisses && free >= 2*maxWarmed {
		s.Warm(ctx)
		s.takeMisses()
	}
}

func (s *Store) takeMisses() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return 0
	}
	return s.current.misses.Swap(0)
}

// Warm reads the tables, newest first, into the kernel's cache. Otherwise each lookup that
// misses Pebble's own waits for the disk twice, until every block has been asked for. It
// leaves the disk to others for half of the time, and failures to whoever needs the table.
func (s *Store) Warm(ctx context.Context) {
	if !s.warming.CompareAndSwap(false, true) {
		return
	}
	defer s.warming.Store(false)
	_, tables, _ := s.tables()
	buffer, left, owed := make([]byte, warmStep), maxWarmed, time.Duration(0)
	for _, path := range tables {
		f, err := s.fs.Open(path)
		if err != nil {
			continue
		}
		for offset := int64(0); err == nil && left > 0 && ctx.Err() == nil; offset += warmStep {
			began, n := time.Now(), 0
			n, err = f.ReadAt(buffer, offset)
			if left, owed = left-n, owed+time.Since(began); owed >= warmTurn {
				doze.Forewarn() // or calls would wait for these reads to give up the processor
				pace.Sleep(ctx, owed)
				owed = 0
			}
		}
		if _ = f.Close(); left <= 0 || ctx.Err() != nil {
			return
		}
	}
}
