package store

import (
	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// writeOutEvery is how many bytes gather before the disk is asked to start on them.
	writeOutEvery = 1 << 20
	// So many bytes between two syncs are a stream. It leaves the kernel's cache once it is
	// durable, so that it reuses the same memory, and does not push out what is being read.
	streamFrom = 1 << 20
	pageSize   = 4096
)

// Appender is the only way to add to an open shard, for one goroutine. A shard
// that has lost its appender never gets another, so what a crash tore or a
// failed sync dropped is never built upon.
type Appender struct {
	store   *Store
	shard   *shard
	key     chunk.Key
	named   bool // the file's name is durable
	purpose Purpose
	out     writeOut
	synced  int64
	// stream writes an erasure-coded shard, whose appends are long. Its padding is less than a frame, and the seal cuts it off.
	// The file may lack the last chunks that are not synced, as it may after a power cut.
	stream *disk.Stream
}

// Create makes an empty open shard from the block, column and generation of info.
func (s *Store) Create(info Info, purpose Purpose) (*Appender, error) {
	s.mu.Lock()
	if held := s.shards[info.Block]; held != nil {
		defer s.mu.Unlock()
		if held.info.State == wire.Shard_OPEN {
			return nil, errs.Exists.Errorf("block %d already has a writer", info.Block)
		}
		return nil, sealed(held.info)
	}
	v, err := s.chooseLocked(chunk.FrameSize, purpose)
	if err != nil {
		s.mu.Unlock()
		return nil, err
	}
	info.Instance, info.State, info.Chunks = s.newInstanceLocked(), wire.Shard_OPEN, 0
	sh := newShard(v, info)
	sh.lock()
	defer sh.unlock()
	s.putLocked(sh)
	s.mu.Unlock()
	if err := s.change(v, func() error {
		return v.write(purpose, 0, func() (err error) {
			sh.file, err = s.fs.Create(v.path(info.name()))
			return err
		})
	}); err != nil {
		s.drop(sh)
		return nil, err
	}
	a := &Appender{store: s, shard: sh, key: info.key(), purpose: purpose}
	if !info.Replica {
		a.stream = disk.NewStream(sh.file)
	}
	return a, nil
}

func sealed(info Info) error {
	return errs.Sealed.Errorf("block %d is sealed at generation %d", info.Block, info.Generation)
}

// Append adds frames at chunk first, which must be the shard's end. With sync it
// returns once the whole shard is durable.
func (a *Appender) Append(first int, frames []byte, sync bool) error {
	s, sh := a.store, a.shard
	if err := a.key.Check(first, frames); err != nil {
		return errs.Corrupt.Errorf("damaged in transit: %w", err)
	}
	sh.lock()
	defer sh.unlock()
	if err := a.admit(first); err != nil {
		return err
	}
	size, spent := int64(len(frames)), false
	err := s.change(sh.volume, func() error {
		if size > 0 {
			if err := s.spend(sh.volume, size, a.purpose); err != nil {
				return err
			}
			spent = true
		}
		if size > 0 || sync && a.stream != nil && a.stream.Holding() {
			if err := sh.volume.write(a.purpose, size, func() error { return a.write(first, frames, sync) }); err != nil {
				return err
			}
		}
		if !sync {
			a.out.advance(sh.file, fileSize(first)+size)
			return nil
		}
		return a.sync(fileSize(first) + size)
	})
	if err != nil {
		sh.closeFile()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if spent && (err != nil || !s.holdsLocked(sh)) {
		sh.volume.used -= size
	}
	if err != nil {
		return err
	}
	if sh.info.Chunks += len(frames) / chunk.FrameSize; sync {
		sh.settled = sh.info.Chunks
	}
	return a.writableLocked()
}

func (a *Appender) write(first int, frames []byte, sync bool) error {
	if a.stream != nil {
		return a.stream.Append(frames, sync)
	}
	_, err := a.shard.file.WriteAt(frames, fileSize(first))
	return err
}

func (a *Appender) admit(first int) error {
	a.store.mu.Lock()
	defer a.store.mu.Unlock()
	if err := a.writableLocked(); err != nil {
		return err
	}
	if info := a.shard.info; first != info.Chunks {
		return errs.Invalid.Errorf("an append to block %d starts at chunk %d, and the shard ends at %d", info.Block, first, info.Chunks)
	}
	return nil
}

func (a *Appender) writableLocked() error {
	switch sh := a.shard; {
	case sh.volume.failure != nil:
		return errs.Unavailable.Errorf("the disk has failed: %s", sh.volume.failure.Error())
	case sh.info.State != wire.Shard_OPEN:
		return sealed(sh.info)
	case sh.file == nil:
		return errs.Unavailable.Errorf("an earlier append to block %d failed", sh.info.Block)
	}
	return nil
}

// sync makes the shard durable, which now has this size.
func (a *Appender) sync(size int64) error {
	if err := a.shard.file.Sync(); err != nil {
		return err
	}
	if size-a.synced >= streamFrom {
		a.shard.file.Uncache(size / pageSize * pageSize) // the next append changes the last page
	}
	if a.synced = size; a.named {
		return nil
	}
	a.named = true
	return a.store.fs.SyncDir(a.shard.volume.path(""))
}

// Close ends appends for good. The shard stays open until an order seals it.
func (a *Appender) Close() {
	a.shard.lock()
	defer a.shard.unlock()
	a.shard.closeFile()
}

// writeOut is how far the disk has been asked to write a file.
type writeOut int64

// advance leaves out the last page, which the next append changes.
func (w *writeOut) advance(f disk.File, size int64) {
	if from, to := int64(*w), size/pageSize*pageSize; to-from >= writeOutEvery {
		f.StartWriteOut(from, to-from)
		*w = writeOut(to)
	}
}
