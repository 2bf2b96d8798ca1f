package store

import (
	"errors"
	"os"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func (v *volume) admitOrder() (leave func()) {
	select {
	case v.orders <- struct{}{}:
		return func() { <-v.orders }
	case <-v.failed:
		return func() {}
	}
}

func (s *Store) current(epoch ids.Epoch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.currentLocked(epoch)
}

// Seal ends appends to want's block, adopts want's generation and cuts the shard
// to want's length. If the node has no shard and want names no instance, it
// stores an empty one, which fences a writer that has yet to arrive.
func (s *Store) Seal(epoch ids.Epoch, want Info) error {
	v, ok := s.find(want.Block)
	if !ok {
		if want.Instance != 0 {
			return notFound(want.Block)
		}
		if err := s.current(epoch); err != nil {
			return err
		}
		a, err := s.Create(want, Plain)
		if err == nil {
			defer a.Close()
		}
		if v, ok = s.find(want.Block); !ok {
			return errors.Join(err, notFound(want.Block))
		}
	}
	sh := v.shard
	defer sh.volume.admitOrder()()
	sh.lock()
	defer sh.unlock()
	if err := s.current(epoch); err != nil {
		return err
	}
	v = s.view(sh)
	info := v.Info
	info.Generation, info.Chunks = want.Generation, min(v.Chunks, want.Chunks)
	switch {
	case v.State == wire.Shard_GONE:
		return notFound(want.Block)
	case want.Generation < v.Generation:
		return errs.Fenced.Errorf("block %d is at generation %d, not %d", v.Block, v.Generation, want.Generation)
	case v.State == wire.Shard_SEALED && want.Generation == v.Generation && want.Chunks < v.Chunks:
		return errs.Invalid.Errorf("block %d is already sealed with %d chunks in each shard, not %d", v.Block, v.Chunks, want.Chunks)
	case v.State == wire.Shard_OPEN:
		info.State = wire.Shard_SEALED
	}
	sh.closeFile()
	if info != v.Info {
		if err := s.change(sh.volume, func() error { return s.cut(v, &info) }); err != nil {
			s.missing(sh, err)
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.holdsLocked(sh) {
		return notFound(want.Block)
	}
	sh.volume.used += fileSize(info.Chunks) - fileSize(sh.info.Chunks)
	sh.info, sh.settled = info, info.Chunks
	s.publishLocked(info)
	return nil
}

// cut makes the file durably match info, whose length it lowers to the file's.
func (s *Store) cut(v view, info *Info) error {
	if v.State == wire.Shard_SEALED && info.Chunks < v.Chunks {
		// After a crash a file that is shorter than its name says would count as
		// damaged. An open shard's name gives no length, and it is sealed again.
		open := v.Info
		open.State = wire.Shard_OPEN
		if err := s.rename(v.shard, open); err != nil {
			return err
		}
	}
	f, err := s.fs.Open(s.view(v.shard).path)
	if err != nil {
		return err
	}
	size, err := f.Size()
	info.Chunks = int(min(int64(info.Chunks), size/chunk.FrameSize))
	if err == nil && size > fileSize(info.Chunks) {
		err = f.Truncate(fileSize(info.Chunks))
	}
	if err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := s.rename(v.shard, *info); err != nil || size < fileSize(info.Chunks+1) { // padding frees nothing
		return err
	}
	return s.freed(v.volume)
}

// Delete removes an instance, if it is still the one stored.
func (s *Store) Delete(epoch ids.Epoch, block ids.Block, instance ids.Instance) error {
	s.mu.Lock()
	sh, err := s.shards[block], s.currentLocked(epoch)
	if err != nil || sh == nil || sh.info.Instance != instance {
		s.mu.Unlock()
		return err
	}
	s.dropLocked(sh)
	s.mu.Unlock()
	defer sh.volume.admitOrder()()
	return s.erase(sh)
}

// Replace stores a new sealed instance of info, whose frames come from fill, a
// run at a time. The block's present shard stays until that is whole and synced.
func (s *Store) Replace(epoch ids.Epoch, info Info, fill func(span chunk.Span, frames []byte) error) error {
	size := fileSize(info.Chunks)
	s.mu.Lock()
	v, err := s.chooseLocked(size, Plain)
	if err != nil {
		s.mu.Unlock()
		return err
	}
	v.used += size
	info.Instance, info.State = s.newInstanceLocked(), wire.Shard_SEALED
	s.mu.Unlock()

	sh := newShard(v, info)
	sh.name += unfinished
	err = s.build(epoch, sh, fill)

	s.mu.Lock()
	v.used -= size
	if err == nil {
		err = errors.Join(s.currentLocked(epoch), v.failure)
	}
	unwanted := sh
	if err == nil {
		unwanted = s.putLocked(sh)
	} else if v.failure != nil {
		unwanted = nil // whoever loads the disk next decides
	}
	s.mu.Unlock()
	if unwanted != nil {
		defer unwanted.volume.admitOrder()()
		if err := s.erase(unwanted); err != nil && !errors.Is(err, os.ErrNotExist) {
			s.log.Warn("cannot remove an unwanted shard", "error", err)
		}
	}
	return err
}

func (s *Store) build(epoch ids.Epoch, sh *shard, fill func(chunk.Span, []byte) error) error {
	v, info := sh.volume, sh.info
	var f disk.File
	if err := s.change(v, func() (err error) {
		f, err = s.fs.Create(v.path(sh.name))
		return err
	}); err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // success rests on the sync
	buffer := chunk.NewBuffer(chunk.MaxRun)
	defer buffer.Free()
	var out writeOut
	for from := 0; from < info.Chunks; from += chunk.MaxRun {
		span := chunk.Span{From: from, To: min(from+chunk.MaxRun, info.Chunks)}
		frames := buffer.Frames[:fileSize(span.Len())]
		if err := s.current(epoch); err != nil {
			return err
		}
		if err := fill(span, frames); err != nil {
			return err
		}
		if err := s.change(v, func() error {
			_, err := f.WriteAt(frames, fileSize(from))
			out.advance(f, fileSize(span.To))
			return err
		}); err != nil {
			return err
		}
	}
	if err := s.change(v, f.Sync); err != nil {
		return err
	}
	if err := s.current(epoch); err != nil {
		return err
	}
	return s.change(v, func() error { return s.rename(sh, info) })
}
