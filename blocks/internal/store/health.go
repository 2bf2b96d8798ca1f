package store

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// starvedFor is how long a lack of descriptors or memory counts after it was
	// met. It spans two surveys, so a lack that lasts is reported without a gap.
	starvedFor = 2500 * time.Millisecond
	// stuckAfter is how long a disk may finish none of its reads.
	stuckAfter = 5 * time.Second
)

// TrialEvery is how often an idle DataNode tries all that serving takes.
func TrialEvery(cfg config.Storage) time.Duration {
	return min(max(cfg.DeadAfter.Duration/2, surveyEvery), 30*time.Second)
}

// Health is what keeps the store from serving, short of failed disks.
type Health struct {
	// Trouble is why no shard can be read now; nil if some can.
	Trouble error
	// Stuck lists the disks whose reads hang.
	Stuck []string
	// Withheld counts the shards whose files are there but cannot be read, and
	// Refusal is why for one of them.
	Withheld int
	Refusal  error
}

// Health answers without touching a disk.
func (s *Store) Health() (h Health) {
	s.mu.Lock()
	defer s.mu.Unlock()
	working := 0
	for _, v := range s.volumes {
		if v.failure != nil {
			continue
		}
		if working++; v.stuckFor() >= stuckAfter {
			h.Stuck = append(h.Stuck, v.dir)
		}
		if h.Withheld += len(v.withheld); len(v.withheld) > 0 {
			h.Refusal = v.withheld[0].cause
		}
	}
	if time.Since(s.starvedAt) < starvedFor {
		h.Trouble = s.starvation
	} else if working > 0 && len(h.Stuck) == working {
		h.Trouble = fmt.Errorf("reads of %s hang: check that disk", h.Stuck[0])
	}
	return h
}

// starved reports whether err is the process's or the machine's lack, and so says
// nothing of a disk or a shard.
func starved(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

func (s *Store) noteStarved(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.starvation, s.starvedAt = err, time.Now()
}

// stuckFor is how long the disk has had reads under way and finished none.
func (v *volume) stuckFor() time.Duration {
	if v.reads == 0 {
		return 0
	}
	return time.Since(v.progressed)
}

// timeRead counts a read as under way until done is called.
func (s *Store) timeRead(v *volume) (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v.reads++; v.reads == 1 {
		v.progressed = time.Now()
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		v.reads, v.progressed = v.reads-1, time.Now()
	}
}

// withheld is a shard whose file cannot be read although nothing shows damage, as
// when its owner has changed. It is out of the index, so that NameNodes do not count
// on it, and its file is left alone, so that it returns once it can be read.
type withheld struct {
	info  Info
	name  string
	cause error
}

func (s *Store) withhold(sh *shard, cause error) {
	sh.lock()
	defer sh.unlock()
	s.mu.Lock()
	held, v := s.holdsLocked(sh), sh.volume
	if held {
		if len(v.withheld) == 0 {
			s.log.Error("a shard cannot be read, and does not count until it can", "error", cause)
			v.unopened = true
		}
		v.withheld = append(v.withheld, withheld{sh.info, sh.name, cause})
		s.dropLocked(sh)
	}
	s.mu.Unlock()
	if held {
		sh.closeFile()
	}
}

// tryReads reads from one shard of a disk if that is due, or from all once one has
// been withheld, as its cause is seldom that one's alone. read acts on whatever fails.
func (s *Store) tryReads(v *volume, due bool) {
	var shards []view
	s.mu.Lock()
	all := v.unopened
	// A disk with reads under way needs no trial, and one from the cache would hide that they hang.
	if v.unopened = false; all || due && v.reads == 0 {
		for _, sh := range s.shards { // from a random place
			if sh.volume == v && sh.settled > 0 && sh.info.State != wire.Shard_BAD {
				if shards = append(shards, s.viewLocked(sh)); !all {
					break
				}
			}
		}
	}
	s.mu.Unlock()
	for _, sh := range shards {
		_ = s.readAfresh(sh, 0, make([]byte, chunk.FrameSize))
	}
}

// readmit puts back the withheld shards that can be read again. It stops at the
// first that cannot, and begins with the next one next time.
func (s *Store) readmit(v *volume) {
	for {
		s.mu.Lock()
		waiting := v.withheld
		s.mu.Unlock()
		if len(waiting) == 0 {
			return
		}
		w := waiting[0]
		f, err := s.fs.Open(v.path(w.name))
		if err == nil {
			err = s.readAndClose(v, f, 0, make([]byte, fileSize(min(w.info.Chunks, 1))))
		}
		var surplus *shard
		s.mu.Lock()
		v.withheld = v.withheld[1:]
		refused := err != nil && !errors.Is(err, os.ErrNotExist)
		if refused {
			v.withheld = append(v.withheld, w)
		} else if err == nil && v.failure == nil {
			sh := newShard(v, w.info)
			sh.name = w.name
			surplus = s.offerLocked(sh)
		}
		s.mu.Unlock()
		if refused {
			return
		}
		if surplus != nil {
			s.eraseSurplus(surplus)
		}
	}
}
