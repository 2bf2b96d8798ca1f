package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// Usage is the state of the disks together.
type Usage struct {
	Capacity, Used, Free int64
	// ReclaimRoom is the most that one disk has for a shard that reclaims space.
	ReclaimRoom int64
	// Ballast is the most that one disk can lend.
	Ballast int64
	// Volume names the filesystems; it is empty when a capacity is configured.
	Volume     string
	Unwritable bool
	// Failed says what is wrong with each disk that has failed.
	Failed []string
	// Damaged counts the shards that have failed a check since the store was opened.
	Damaged uint64
}

// Usage answers without touching a disk.
func (s *Store) Usage() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := Usage{Unwritable: true, Damaged: s.damaged}
	left := map[string]int64{} // directories can share a filesystem
	var names []string
	for _, v := range s.volumes {
		if v.failure != nil {
			u.Failed = append(u.Failed, fmt.Sprintf("%s (%s)", v.dir, v.failure))
			continue
		}
		_, counted := left[v.id]
		if !counted {
			left[v.id], names = max(v.free-s.reserve(v), 0), append(names, v.id)
		}
		if s.node.Capacity > 0 {
			u.Capacity += min(int64(s.node.Capacity), v.total)
		} else if !counted {
			u.Capacity += v.total
		}
		u.ReclaimRoom, u.Ballast = max(u.ReclaimRoom, s.roomLocked(v, Reclaiming)), max(u.Ballast, v.lendable())
		free := min(s.roomLocked(v, Plain), left[v.id])
		if v.crammed {
			free = 0
		}
		left[v.id] -= free
		u.Used, u.Free, u.Unwritable = u.Used+v.used, u.Free+free, u.Unwritable && !v.usable()
	}
	if s.node.Capacity == 0 {
		slices.Sort(names)
		u.Volume = strings.Join(names, ",")
	}
	return u
}

func (s *Store) reserve(v *volume) int64 {
	return min(int64(s.env.Config.Current().Storage.Reserve), v.total/10)
}

func (s *Store) roomLocked(v *volume, purpose Purpose) int64 {
	if purpose == Borrowing {
		return v.lendable() + v.free
	}
	room := v.free - s.reserve(v)
	if s.node.Capacity > 0 {
		room = min(room, int64(s.node.Capacity)-v.used)
	}
	if purpose == Reclaiming {
		room += s.reserve(v) / 2
	}
	return max(room, 0)
}

func (s *Store) measure(v *volume) error {
	total, free, err := s.fs.Space(v.dir)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		v.total, v.free = total, free
	}
	return err
}

// spend counts size bytes as used on v, if it has room; refund undoes that. It
// asks the filesystem each time, because others may be filling it too.
func (s *Store) spend(v *volume, size int64, purpose Purpose) error {
	if err := s.measure(v); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.roomLocked(v, purpose) < size {
		return s.noSpace()
	}
	v.used, v.free = v.used+size, v.free-size
	return nil
}

func (s *Store) noSpace() error {
	return errs.NoSpace.Errorf("DataNode %s is full: remove files through a mount, free what other programs keep on its disks, or add a disk or a DataNode", s.node.Name)
}

// chooseLocked picks a disk with room for size bytes, at random by free space.
// It takes a slow disk only if there is no other.
func (s *Store) chooseLocked(size int64, purpose Purpose) (*volume, error) {
	working := false
	for _, patient := range []bool{false, true} {
		var chosen *volume
		var sum int64
		for _, v := range s.volumes {
			working = working || v.failure == nil
			if room := s.roomLocked(v, purpose); v.failure == nil && room >= max(size, 1) && (patient || v.busyFor() < stalledAfter/4) {
				if sum += room; rand.Int64N(sum) < room {
					chosen = v
				}
			}
		}
		if chosen != nil {
			return chosen, nil
		}
	}
	if working {
		return nil, s.noSpace()
	}
	return nil, s.noDisk()
}

func (s *Store) noDisk() error {
	return errs.Unavailable.Errorf("DataNode %s has no working disk", s.node.Name)
}
