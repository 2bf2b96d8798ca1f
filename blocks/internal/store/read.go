package store

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Read fills frames from chunk first of a shard in any state, unverified. The
// reader knows the block as it was at a generation.
func (s *Store) Read(key chunk.Key, known ids.Generation, first int, frames []byte) error {
	v, err := s.lookUp(key)
	if err != nil {
		return err
	}
	if err = s.read(v, first, frames); errors.Is(err, errs.Corrupt) {
		// That is no damage if the range has been cut off since: its bytes have moved.
		if now := s.view(v.shard); now.Generation > known && first+len(frames)/chunk.FrameSize > now.Chunks {
			return errs.NotFound.Errorf("block %d has been cut to %d chunks in each shard", key.Block, now.Chunks)
		}
	}
	return err
}

func (s *Store) lookUp(key chunk.Key) (view, error) {
	v, ok := s.find(key.Block)
	if !ok || v.key() != key {
		return view{}, notFound(key.Block)
	}
	return v, nil
}

func notFound(block ids.Block) error {
	return errs.NotFound.Errorf("the node has no such shard of block %d", block)
}

func (s *Store) read(v view, first int, frames []byte) error {
	end := first + len(frames)/chunk.FrameSize
	if end > v.Chunks {
		return errs.Corrupt.Errorf("the shard of block %d has %d chunks, not %d", v.Block, v.Chunks, end)
	}
	f, err := s.open(v)
	if err == nil {
		err = s.readAndClose(v.volume, f, first, frames)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrNotExist):
		return notFound(v.Block)
	case errors.Is(err, io.EOF):
		err = errs.Corrupt.Errorf("the file of block %d is too short", v.Block)
	case errors.Is(err, syscall.EIO), errors.Is(err, syscall.EBADMSG), errors.Is(err, syscall.EUCLEAN):
		s.doubt(v.volume)
		err = errs.Corrupt.Errorf("%w", err)
	case starved(err):
		s.noteStarved(err)
		return errs.Unavailable.Errorf("%w", err)
	default:
		s.withhold(v.shard, err)
		s.doubt(v.volume)
		return errs.Unavailable.Errorf("%w", err)
	}
	s.condemn(v.shard, end, err)
	return err
}

func (s *Store) readAndClose(v *volume, f disk.File, first int, frames []byte) error {
	defer s.timeRead(v)()
	_, err := f.ReadAt(frames, fileSize(first))
	_ = f.Close() // nothing was written
	return err
}

// open takes the turn only if it may have raced a rename, so that reads do not
// wait for syncs.
func (s *Store) open(v view) (disk.File, error) {
	f, err := s.fs.Open(v.path)
	if !errors.Is(err, os.ErrNotExist) {
		return f, err
	}
	v.lock()
	defer v.unlock()
	f, err = s.fs.Open(s.view(v.shard).path)
	s.missing(v.shard, err)
	return f, err
}

// condemn marks a shard bad for damage before chunk end, unless that may lie in
// what is not settled or what a seal has just cut.
func (s *Store) condemn(sh *shard, end int, damage error) {
	if s.view(sh).State == wire.Shard_BAD {
		return
	}
	sh.lock()
	defer sh.unlock()
	s.mu.Lock()
	guilty := s.holdsLocked(sh) && sh.info.State != wire.Shard_BAD && end <= sh.settled
	if guilty {
		s.damaged++
		sh.info.State = wire.Shard_BAD
		s.publishLocked(sh.info)
	}
	info := sh.info
	s.mu.Unlock()
	if !guilty {
		return
	}
	s.log.Error("a shard is damaged and will be rebuilt", "path", s.view(sh).path, "error", damage)
	sh.closeFile()
	if err := s.change(sh.volume, func() error { return s.rename(sh, info) }); err != nil {
		s.log.Warn("cannot mark a damaged shard on disk", "error", err)
	}
}

// Check verifies a span that a reader complained of, marking the shard bad if it is.
func (s *Store) Check(key chunk.Key, span chunk.Span) error {
	v, err := s.lookUp(key)
	if err != nil {
		return err
	}
	return s.check(v, span)
}

func (s *Store) check(v view, span chunk.Span) error {
	if span.To = min(span.To, v.settled); span.Len() <= 0 {
		return nil
	}
	buffer := chunk.NewBuffer(span.Len())
	defer buffer.Free()
	if err := s.read(v, span.From, buffer.Frames); err != nil {
		return err
	}
	err := v.key().Check(span.From, buffer.Frames)
	if err != nil {
		s.condemn(v.shard, span.To, err)
	}
	return err
}

// Verify checks all of a sealed instance. It returns nil only if that is sound.
func (s *Store) Verify(ctx context.Context, block ids.Block, instance ids.Instance, limit *Throttle) error {
	v, ok := s.find(block)
	if !ok || v.Instance != instance {
		return notFound(block)
	}
	if v.State == wire.Shard_OPEN {
		return errs.Busy.Errorf("the shard of block %d is not sealed yet", block)
	}
	return s.verify(ctx, v.shard, limit)
}

func (s *Store) verify(ctx context.Context, sh *shard, limit *Throttle) error {
	for from := 0; ; from += chunk.MaxRun {
		v := s.view(sh)
		switch {
		case v.State == wire.Shard_GONE:
			return notFound(v.Block)
		case v.State == wire.Shard_BAD:
			return errs.Corrupt.Errorf("the shard of block %d is damaged", v.Block)
		case from >= v.settled:
			return nil
		}
		span := chunk.Span{From: from, To: min(from+chunk.MaxRun, v.settled)}
		if err := s.check(v, span); err != nil {
			return err
		}
		if err := limit.Wait(ctx, span.Len()); err != nil {
			return err
		}
	}
}
