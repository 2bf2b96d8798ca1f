package store

import (
	"cmp"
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
	span := chunk.Span{From: first, To: first + len(frames)/chunk.FrameSize}
	return s.serve(key, known, span, reading(first, frames), nil)
}

// Lend is Read without a copy: it brings the frames into the kernel's cache, and then calls send.
// It fails with errors.ErrUnsupported, and calls nothing, if the disk cannot do that.
func (s *Store) Lend(key chunk.Key, known ids.Generation, span chunk.Span, send func(disk.Range)) error {
	var loaded disk.Range
	var unable error
	err := s.serve(key, known, span, func(f disk.File) (err error) {
		if loaded, err = disk.Load(f, fileSize(span.From), int64(span.Len())*chunk.FrameSize); errors.Is(err, errors.ErrUnsupported) {
			unable, err = errors.ErrUnsupported, nil
		}
		return err
	}, func(sh *shard, f disk.File) {
		if unable != nil {
			return
		}
		send(loaded)
		if passed := sh.noteLent(span); passed > 0 {
			f.Uncache(fileSize(passed))
		}
	})
	return cmp.Or(err, unable)
}

// underWay is more chunks than one reader asks a shard for at a time.
const underWay = 4 * chunk.MaxRun

// noteLent returns how many chunks from the start need not stay in the kernel's cache. One
// pass over a large file should reuse a little memory, not evict all else; a second stays.
func (sh *shard) noteLent(span chunk.Span) (passed int) {
	// With fewer lent, the read has skipped the start.
	if lent := sh.lent.Add(int64(span.Len())); lent > int64(span.To+underWay) || lent < int64(span.From-underWay) {
		return 0
	}
	return max(span.From-underWay, 0)
}

func reading(first int, frames []byte) func(disk.File) error {
	return func(f disk.File) error {
		_, err := f.ReadAt(frames, fileSize(first))
		return err
	}
}

func (s *Store) serve(key chunk.Key, known ids.Generation, span chunk.Span, read func(disk.File) error, then func(*shard, disk.File)) error {
	v, err := s.lookUp(key)
	if err != nil {
		return err
	}
	err = s.read(v, span.To, func() error {
		open, err := s.borrow(v)
		if err != nil {
			return err
		}
		if err = s.timed(v.volume, open.file, read); err == nil && then != nil {
			then(v.shard, open.file)
		}
		s.giveBack(v.shard, open, err == nil)
		return err
	})
	if errors.Is(err, errs.Corrupt) {
		// That is no damage if the range has been cut off since: its bytes have moved.
		if now := s.view(v.shard); now.Generation > known && span.To > now.Chunks {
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

// read makes an attempt to read a shard up to chunk end, and acts on its failure.
func (s *Store) read(v view, end int, attempt func() error) error {
	if end > v.Chunks {
		return errs.Corrupt.Errorf("the shard of block %d has %d chunks, not %d", v.Block, v.Chunks, end)
	}
	err := attempt()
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

// readAfresh opens the file again, as one that is kept open would not show that its name has gone.
func (s *Store) readAfresh(v view, first int, frames []byte) error {
	return s.read(v, first+len(frames)/chunk.FrameSize, func() error {
		f, err := s.open(v)
		if err != nil {
			return err
		}
		return s.readAndClose(v.volume, f, first, frames)
	})
}

func (s *Store) readAndClose(v *volume, f disk.File, first int, frames []byte) error {
	defer func() { _ = f.Close() }() // nothing was written
	return s.timed(v, f, reading(first, frames))
}

func (s *Store) timed(v *volume, f disk.File, read func(disk.File) error) error {
	defer s.timeRead(v)()
	return read(f)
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
	err := s.readAfresh(v, span.From, buffer.Frames)
	if err != nil {
		return err
	}
	err = v.key().Check(span.From, buffer.Frames)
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
