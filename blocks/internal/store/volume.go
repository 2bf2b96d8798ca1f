package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	shardsDir = "shards"
	probeFile = "probe"

	surveyEvery = time.Second
	retryEvery  = 5 * time.Second
	// stalledAfter is how long a change may take before its disk counts as stalled.
	stalledAfter = 3 * time.Second
	// maxOrders bounds the seals and deletions running on a disk, each on a thread.
	maxOrders = 4
)

// volume is one disk, from when it is loaded until it fails.
type volume struct {
	dir     string
	id      string
	release func()
	wake    chan struct{}
	orders  chan struct{}
	failed  chan struct{} // closed with failure set

	ballast     *disk.Ballast
	ballastSize int64

	// Guarded by Store.mu.
	failure     error
	suspect     bool // an operation failed since the last probe
	total, free int64
	used        int64
	epoch       ids.Epoch
	changes     []time.Time // when each change under way began, oldest first
	// named is the epoch in the file's name, which is ahead of epoch until it is synced.
	named ids.Epoch
	// crammed means that the last probe found no room, whatever the filesystem counts as free.
	crammed bool
	// reads are under way; progressed is when one last ended, or the first began.
	reads      int
	progressed time.Time
	withheld   []withheld
	// unopened means that every shard has yet to be tried, since one was withheld.
	unopened bool
}

func (v *volume) path(name string) string { return filepath.Join(v.dir, shardsDir, name) }

func (v *volume) signal() {
	select {
	case v.wake <- struct{}{}:
	default:
	}
}

// busyFor is the age of the oldest change under way.
func (v *volume) busyFor() time.Duration {
	if len(v.changes) == 0 {
		return 0
	}
	return time.Since(v.changes[0])
}

func (v *volume) usable() bool {
	return v.failure == nil && v.busyFor() < stalledAfter && v.stuckFor() < stuckAfter
}

// change runs operations that write to v, noting stalls and failures.
func (s *Store) change(v *volume, run func() error) error {
	s.mu.Lock()
	began := time.Now()
	v.changes = append(v.changes, began)
	s.mu.Unlock()
	err := run()
	s.mu.Lock()
	i := slices.Index(v.changes, began)
	v.changes = slices.Delete(v.changes, i, i+1)
	s.mu.Unlock()
	if starved(err) {
		s.noteStarved(err)
	}
	if err != nil {
		s.doubt(v)
	}
	if full(err) {
		return errs.NoSpace.Errorf("%w", err)
	}
	return err
}

func (s *Store) doubt(v *volume) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v.suspect = true
	v.signal()
}

func full(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// blameless reports whether err says nothing about a disk's health.
func blameless(err error) bool {
	return err == nil || full(err) || starved(err)
}

// attach claims a directory and adds its shards to the index.
func (s *Store) attach(slot int) error {
	v := &volume{dir: s.node.Dirs[slot], wake: make(chan struct{}, 1), orders: make(chan struct{}, maxOrders), failed: make(chan struct{})}
	var err error
	if v.release, err = s.env.Claim(config.RoleDataNode, v.dir, Format); err != nil {
		return err
	}
	found, err := s.load(v)
	if err != nil {
		v.release()
		return err
	}
	var surplus []*shard
	s.mu.Lock()
	s.volumes[slot] = v
	for _, sh := range found {
		s.lastInstance = max(s.lastInstance, sh.info.Instance)
		if loser := s.offerLocked(sh); loser != nil {
			surplus = append(surplus, loser)
		}
	}
	s.heard = max(s.heard, v.epoch)
	s.settleEpochLocked()
	s.mu.Unlock()
	for _, sh := range surplus {
		s.eraseSurplus(sh)
	}
	return nil
}

func (s *Store) load(v *volume) (found []*shard, err error) {
	if v.id, err = s.fs.Volume(v.dir); err != nil {
		return nil, err
	}
	if err := disk.MakeDir(s.fs, v.path("")); err != nil {
		return nil, err
	}
	if v.epoch, err = s.loadEpoch(v.dir); err != nil {
		return nil, err
	}
	v.named = v.epoch
	// The last process may have died between a rename and its sync.
	if err := s.fs.SyncDir(v.path("")); err != nil {
		return nil, err
	}
	if v.total, v.free, err = s.fs.Space(v.dir); err != nil {
		return nil, err
	}
	names, err := s.fs.List(v.path(""))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		stem, partial := strings.CutSuffix(name, unfinished)
		info, ok := parseName(stem)
		switch {
		case strings.HasPrefix(name, probeFile):
		case !ok:
			s.log.Warn("ignoring a file that is not a shard", "path", v.path(name))
		case partial:
			if err := s.fs.Remove(v.path(name)); err != nil {
				return nil, err
			}
		default:
			if info.State == wire.Shard_OPEN {
				if info.Chunks, err = s.countChunks(v.path(name)); err != nil {
					return nil, err
				}
			}
			found = append(found, newShard(v, info))
		}
	}
	return found, s.loadBallast(v)
}

func (s *Store) countChunks(path string) (int, error) {
	f, err := s.fs.Open(path)
	if err != nil {
		return 0, err
	}
	size, err := f.Size()
	return int(min(size/chunk.FrameSize, chunk.MaxShard)), errors.Join(err, f.Close())
}

// working returns a directory's volume unless it has failed.
func (s *Store) working(slot int) *volume {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.volumes[slot]; v.failure == nil {
		return v
	}
	return nil
}

// tend watches one directory, gives it up when it fails and takes it back when
// it works again.
func (s *Store) tend(ctx context.Context, slot int) {
	for tried := time.Now(); ctx.Err() == nil; {
		v := s.working(slot)
		if v == nil {
			// Only with its identity: without, it may be the mount point of a missing disk.
			dir := s.node.Dirs[slot]
			if pace.Sleep(ctx, retryEvery) && s.letGo(slot) && s.identified(dir) == nil && s.probe(dir) == nil && s.attach(slot) == nil {
				s.log.Info("a disk works again", "dir", dir)
			}
			continue
		}
		due := time.Since(tried) >= TrialEvery(s.env.Config.Storage)
		if due {
			tried = time.Now()
		}
		if err := s.survey(v, due); !blameless(err) {
			s.fail(v, err)
			continue
		} else if err != nil {
			pace.Sleep(ctx, surveyEvery) // its own failure wakes it
			continue
		}
		select {
		case <-v.wake:
		case <-time.After(pace.Next(surveyEvery)):
		case <-ctx.Done():
		}
	}
}

// letGo releases a failed disk, unless a change that hung on it could still take effect.
func (s *Store) letGo(slot int) bool {
	s.mu.Lock()
	v := s.volumes[slot]
	quiet := len(v.changes) == 0 && v.reads == 0
	s.mu.Unlock()
	if quiet && v.release != nil {
		v.release()
		v.release = nil
	}
	return quiet
}

// survey looks at a disk. It also writes and reads there if a trial is due, or
// something has failed.
func (s *Store) survey(v *volume, due bool) error {
	s.mu.Lock()
	suspect := due || v.suspect || v.crammed
	v.suspect = false
	s.mu.Unlock()
	err := s.change(v, func() error {
		if err := s.identified(v.dir); err != nil {
			return err
		}
		if err := s.restock(v); err != nil {
			return err
		}
		if err := s.recordEpoch(v); err != nil || !suspect {
			return err
		}
		err := s.probe(v.dir)
		s.mu.Lock()
		defer s.mu.Unlock()
		v.crammed = full(err)
		return err
	})
	if err == nil || full(err) {
		s.tryReads(v, suspect)
		s.readmit(v)
	}
	return err
}

func (s *Store) identified(dir string) error {
	f, err := s.fs.Open(filepath.Join(dir, disk.IdentityFile))
	if err != nil {
		return err
	}
	return f.Close()
}

// probe tries all that storing a shard takes.
func (s *Store) probe(dir string) error {
	path := filepath.Join(dir, shardsDir, probeFile)
	if err := disk.ReplaceFile(s.fs, path, []byte(probeFile)); err != nil {
		return err
	}
	if _, err := disk.ReadFile(s.fs, path); err != nil {
		return err
	}
	return s.fs.Remove(path)
}

// watchForHang gives up a disk that has not answered for as long as a silent node
// is waited for. tend cannot, as it hangs with the disk.
func (s *Store) watchForHang(ctx context.Context, slot int) {
	limit := max(s.env.Config.Current().Storage.DeadAfter.Duration, 2*stalledAfter)
	// It counts its own ticks, so that a pause of the process is not held against the disk.
	for stalled := time.Duration(0); pace.Sleep(ctx, pace.Next(surveyEvery)); {
		s.mu.Lock()
		v := s.volumes[slot]
		stalled = min(stalled+surveyEvery, max(v.busyFor(), v.stuckFor()))
		s.mu.Unlock()
		if stalled >= limit {
			s.fail(v, errs.Unavailable.Errorf("it has hung for %v", limit))
		}
	}
}

func (s *Store) fail(v *volume, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v.failure != nil {
		return
	}
	s.log.Error("a disk has failed; keep it until no block is degraded or missing, as it may have shards that cannot be rebuilt", "dir", v.dir, "error", cause)
	v.failure = cause
	close(v.failed)
	for _, sh := range s.shards {
		if sh.volume == v {
			s.dropLocked(sh)
		}
	}
	s.settleEpochLocked()
}

// missing deals with a shard whose file is not there. The caller holds the turn.
func (s *Store) missing(sh *shard, err error) {
	if v := s.view(sh); errors.Is(err, os.ErrNotExist) && v.State != wire.Shard_GONE {
		s.log.Error("a shard's file has disappeared", "path", v.path)
		s.drop(sh)
		s.doubt(sh.volume)
	}
}
