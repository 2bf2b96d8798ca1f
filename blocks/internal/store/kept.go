package store

import (
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Opening and closing a file is a fifth of a short read, so up to maxKept stay open for keepOpen.
const (
	keepOpen = 250 * time.Millisecond
	maxKept  = 64
)

// openFile is a shard's file, for one reader at a time. until is zero unless it may be kept.
type openFile struct {
	file  disk.File
	until time.Time
}

func (s *Store) borrow(v view) (*openFile, error) {
	if open := v.idle.Swap(nil); open != nil {
		return open, nil
	}
	f, err := s.open(v)
	if err != nil {
		return nil, err
	}
	if s.kept.Add(1) > maxKept {
		s.kept.Add(-1)
		return &openFile{file: f}, nil
	}
	open := &openFile{f, time.Now().Add(keepOpen)}
	time.AfterFunc(keepOpen, func() {
		v.closeIdle()
		s.kept.Add(-1)
	})
	return open, nil
}

func (s *Store) giveBack(sh *shard, open *openFile, sound bool) {
	if !sound || open.until.IsZero() || !sh.idle.CompareAndSwap(nil, open) {
		_ = open.file.Close() // nothing was written
		return
	}
	s.mu.Lock()
	gone := sh.info.State == wire.Shard_GONE
	s.mu.Unlock()
	if gone || !time.Now().Before(open.until) { // whoever was to close it may have come meanwhile
		sh.closeIdle()
	}
}

func (sh *shard) closeIdle() {
	if open := sh.idle.Swap(nil); open != nil {
		_ = open.file.Close() // nothing was written
	}
}
