// Package store keeps a DataNode's shards on its disks.
//
// Invariants:
//  1. A block has at most one shard in the index, and feeds see every change.
//  2. A file is written only at its shard's end, and cut only by a seal.
//  3. An order leaves the index changed only if its epoch is still the highest
//     heard at that instant, and a feed claims an epoch only after those changes.
//  4. Store.mu is never held across a disk operation, so a stalled disk holds up
//     only its own shards. A shard's turn is taken before Store.mu.
package store

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Format is the version of a data directory's contents.
const Format = 1

// Store is the shards of one DataNode. It is safe for concurrent use.
type Store struct {
	env  daemon.Env
	fs   disk.FS
	log  *slog.Logger
	node config.DataNode
	// kept counts the files that may stay open for the next read.
	kept atomic.Int32

	mu           sync.Mutex
	volumes      []*volume // one for each directory, working or failed
	shards       map[ids.Block]*shard
	feeds        map[*Feed]bool
	lastInstance ids.Instance
	damaged      uint64
	starvation   error // the last lack of descriptors or memory, met at starvedAt
	starvedAt    time.Time
	heard        ids.Epoch     // the highest seen
	durable      ids.Epoch     // the highest on disk
	recorded     chan struct{} // closed and replaced when either rises or a disk fails
}

type shard struct {
	volume *volume
	// turn is held to write, rename or remove the file.
	turn chan struct{}
	file disk.File // guarded by turn; set while its writer may append
	idle atomic.Pointer[openFile]
	// lent counts the chunks that Lend has sent.
	lent atomic.Int64

	// Guarded by Store.mu.
	info Info
	name string
	// settled chunks were synced whole, so a failed checksum there is damage and
	// not an append under way or torn by a crash.
	settled int
}

func newShard(v *volume, info Info) *shard {
	sh := &shard{volume: v, turn: make(chan struct{}, 1), info: info, name: info.name()}
	if info.State != wire.Shard_OPEN {
		sh.settled = info.Chunks
	}
	return sh
}

func (sh *shard) lock()   { sh.turn <- struct{}{} }
func (sh *shard) unlock() { <-sh.turn }

func (sh *shard) closeFile() {
	if sh.closeIdle(); sh.file != nil {
		_ = sh.file.Close() // whatever was promised has been synced
		sh.file = nil
	}
}

// Open claims and loads the node's directories. It goes on without a broken
// disk if it has another, but never past a directory that is someone else's.
func Open(env daemon.Env, node config.DataNode) (*Store, error) {
	s := &Store{
		env: env, fs: env.Disk, log: env.Log, node: node,
		volumes:  make([]*volume, len(node.Dirs)),
		shards:   map[ids.Block]*shard{},
		feeds:    map[*Feed]bool{},
		recorded: make(chan struct{}),
	}
	var broken []error
	for slot, dir := range node.Dirs {
		err := s.attach(slot)
		if err == nil {
			continue
		}
		if kind := errs.KindOf(err); errors.Is(err, disk.ErrLocked) || starved(err) || kind != errs.Internal && kind != errs.Corrupt {
			s.Close()
			return nil, daemon.WithCure(err)
		}
		s.log.Error("cannot use a disk", "dir", dir, "error", err)
		s.volumes[slot], broken = &volume{dir: dir, failure: err}, append(broken, err)
	}
	if len(broken) == len(node.Dirs) {
		return nil, errors.Join(append(broken, errors.New("the DataNode has no working directory: repair one, or list another under dirs and keep the old disks until no block is degraded or missing"))...)
	}
	return s, nil
}

// Run looks after the disks until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var running sync.WaitGroup
	limit := NewThrottle(int64(s.env.Config.Storage.ScrubRate))
	running.Go(func() { s.env.OnRoster(ctx, func(cfg *config.Config) { limit.Set(int64(cfg.Storage.ScrubRate)) }) })
	for slot := range s.node.Dirs {
		running.Go(func() { s.tend(ctx, slot) })
		running.Go(func() { s.watchForHang(ctx, slot) })
		running.Go(func() { s.scrub(ctx, slot, limit) })
	}
	running.Wait()
}

// Close releases the directories, once nothing else uses the store.
func (s *Store) Close() {
	for _, v := range s.volumes {
		if v != nil && v.release != nil {
			v.release()
		}
	}
}

// newInstanceLocked follows the clock, so that later shards have higher numbers,
// and is random besides, in case the clock has gone back and the disks are new.
func (s *Store) newInstanceLocked() ids.Instance {
	s.lastInstance = max(s.lastInstance+1, ids.Instance(time.Now().UnixMilli())<<20) + ids.Instance(rand.Uint32()>>13)
	return s.lastInstance
}

// putLocked makes sh its block's shard, and returns the one that it displaced.
func (s *Store) putLocked(sh *shard) (displaced *shard) {
	displaced = s.shards[sh.info.Block]
	if displaced != nil {
		s.dropLocked(displaced)
	}
	s.shards[sh.info.Block] = sh
	sh.volume.used += fileSize(sh.info.Chunks)
	s.publishLocked(sh.info)
	return displaced
}

// offerLocked indexes a shard that was found on a disk, unless its block has a
// better one. It returns whichever is then surplus, if either.
func (s *Store) offerLocked(sh *shard) (surplus *shard) {
	if held := s.shards[sh.info.Block]; held != nil && !sh.info.outranks(held.info) {
		return sh
	}
	return s.putLocked(sh)
}

func (s *Store) eraseSurplus(sh *shard) {
	if err := s.erase(sh); err != nil {
		s.log.Warn("cannot remove a replaced shard", "error", err)
	}
}

func (s *Store) holdsLocked(sh *shard) bool { return s.shards[sh.info.Block] == sh }

// dropLocked takes sh out of the index and leaves its file alone.
func (s *Store) dropLocked(sh *shard) {
	if s.holdsLocked(sh) {
		delete(s.shards, sh.info.Block)
		sh.volume.used -= fileSize(sh.info.Chunks)
		sh.info.State = wire.Shard_GONE
		s.publishLocked(sh.info)
	}
}

func (s *Store) drop(sh *shard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropLocked(sh)
}

// view is a shard at one instant.
type view struct {
	*shard
	Info
	path    string
	settled int
}

func (s *Store) viewLocked(sh *shard) view {
	return view{sh, sh.info, sh.volume.path(sh.name), sh.settled}
}

func (s *Store) view(sh *shard) view {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.viewLocked(sh)
}

func (s *Store) find(block ids.Block) (view, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sh := s.shards[block]; sh != nil {
		return s.viewLocked(sh), true
	}
	return view{}, false
}

// rename durably gives sh's file the name of info. The caller holds the turn.
func (s *Store) rename(sh *shard, info Info) error {
	from, to := s.view(sh).path, sh.volume.path(info.name())
	if err := s.fs.Rename(from, to); err != nil {
		return err
	}
	s.mu.Lock()
	sh.name = info.name()
	s.mu.Unlock()
	return s.fs.SyncDir(filepath.Dir(to))
}

// erase removes the file of a shard that has left the index.
func (s *Store) erase(sh *shard) error {
	select {
	case <-sh.volume.failed:
		return errs.Unavailable.Errorf("the disk has failed")
	default:
	}
	sh.lock()
	defer sh.unlock()
	sh.closeFile()
	return s.change(sh.volume, func() error {
		path := s.view(sh).path
		if err := s.fs.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return errors.Join(s.fs.SyncDir(filepath.Dir(path)), s.freed(sh.volume))
	})
}
