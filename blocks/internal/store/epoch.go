package store

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// Each disk keeps the highest epoch as the name of an empty file. A rename needs
// no space, so a full disk can still take a new active's orders to delete.
const epochPrefix = "epoch-"

func epochPath(dir string, epoch ids.Epoch) string {
	return filepath.Join(dir, epochPrefix+strconv.FormatUint(uint64(epoch), 10))
}

func (s *Store) loadEpoch(dir string) (epoch ids.Epoch, err error) {
	names, err := s.fs.List(dir)
	if err != nil {
		return 0, err
	}
	found := false
	for _, name := range names {
		digits, ok := strings.CutPrefix(name, epochPrefix)
		if n, err := strconv.ParseUint(digits, 10, 64); ok && err == nil {
			epoch, found = max(epoch, ids.Epoch(n)), true
		}
	}
	if !found {
		f, err := s.fs.Create(epochPath(dir, 0))
		if err != nil {
			return 0, err
		}
		if err := f.Close(); err != nil {
			return 0, err
		}
	}
	return epoch, s.fs.SyncDir(dir)
}

// Hear notes an epoch. From now on orders of lower ones fail.
func (s *Store) Hear(epoch ids.Epoch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if epoch > s.heard {
		s.heard = epoch
		s.settleEpochLocked()
		for _, v := range s.volumes {
			v.signal()
		}
	}
}

// Epoch is the highest epoch that is on disk.
func (s *Store) Epoch() ids.Epoch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.durable
}

func (s *Store) recordEpoch(v *volume) error {
	s.mu.Lock()
	from, to, named := v.epoch, s.heard, v.named
	if s.durable < to {
		s.settleEpochLocked() // another disk may have stalled since this one had it
	}
	s.mu.Unlock()
	if from >= to {
		return nil
	}
	// The last try may have renamed the file, and then lacked a descriptor to sync with.
	if named != to {
		if err := s.fs.Rename(epochPath(v.dir, named), epochPath(v.dir, to)); err != nil {
			return err
		}
		s.mu.Lock()
		v.named = to
		s.mu.Unlock()
	}
	if err := s.fs.SyncDir(v.dir); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v.epoch = to
	s.settleEpochLocked()
	return nil
}

// settleEpochLocked counts an epoch as durable once every disk that is working
// and not stalled has it, so that losing one forgets nothing.
func (s *Store) settleEpochLocked() {
	var epochs []ids.Epoch
	for _, v := range s.volumes {
		if v != nil && v.usable() {
			epochs = append(epochs, v.epoch)
		}
	}
	if len(epochs) > 0 {
		s.durable = max(s.durable, slices.Min(epochs))
	}
	close(s.recorded)
	s.recorded = make(chan struct{})
	for f := range s.feeds {
		f.wake()
	}
}

func (s *Store) currentLocked(epoch ids.Epoch) error {
	if epoch != s.heard || epoch != s.durable || epoch == 0 {
		return errs.Fenced.Errorf("the order is from epoch %d and the DataNode has seen %d", epoch, s.heard)
	}
	return nil
}

// Admit waits until orders of a heard epoch can be carried out, or never can.
func (s *Store) Admit(ctx context.Context, epoch ids.Epoch) error {
	for {
		s.mu.Lock()
		err, pending, recorded := s.currentLocked(epoch), epoch == s.heard && s.durable < epoch, s.recorded
		working := slices.ContainsFunc(s.volumes, func(v *volume) bool { return v.failure == nil })
		s.mu.Unlock()
		if !pending {
			return err
		}
		if !working {
			return s.noDisk()
		}
		select {
		case <-recorded:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
