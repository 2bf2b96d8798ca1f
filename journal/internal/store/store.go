// Package store is a JournalNode's disk: its promise and its log.
//
//  1. A change shows only after it is synced, and only one batch is ever unsynced.
//  2. Synced bytes never change. A batch that follows an earlier record than the
//     last one voids the records between, so replacing a suffix is atomic.
//  3. The state file names the segments that make up the log: a missing one is
//     damage, and any other is rubbish.
//  4. A damaged log stays on disk, untouched, until Restart.
//
// State, Holds, Read and Await are safe at any time, and only Read waits for
// the disk. The other methods take one caller at a time; after one fails, close
// the log and open it again.
package store

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"

	"github.com/steadfs/steadfs/internal/disk"
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
	"github.com/steadfs/steadfs/journal/internal/signal"
)

// Log is an open journal directory.
type Log struct {
	fs          disk.FS
	dir         string
	segmentSize int
	spare       chan *segment // nil if it could not be made
	background  sync.WaitGroup
	damage      error

	segments []*segment
	buffer   []byte

	mu        sync.Mutex // the one caller that changes these reads them without it
	manifest  manifest
	index     index
	committed signal.Signal
	closed    bool
}

// Damage is what Open found wrong, if anything.
func (l *Log) Damage() error { return l.damage }

// State describes the log. It leaves Loss to the caller.
func (l *Log) State() *protocol.State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &protocol.State{
		Condition: l.manifest.Condition,
		Promised:  uint64(l.manifest.Promised),
		Holder:    l.manifest.Holder,
		BaseTxid:  uint64(l.index.base.Txid),
		LastTxid:  uint64(l.index.last.Txid),
		LastEpoch: uint64(l.index.last.Epoch),
		Commit:    uint64(l.index.commit),
	}
}

// Holds reports whether p is in the log or just before it. A blank or damaged
// log holds nothing until Restart.
func (l *Log) Holds(p record.Position) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.holds(p)
}

func (l *Log) write(m manifest) error {
	return disk.ReplaceFile(l.fs, filepath.Join(l.dir, manifestName), seal(manifestMagic, m))
}

// save makes m durable, then shows it together with what else changes.
func (l *Log) save(m manifest, also func()) error {
	if err := l.write(m); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.manifest = m
	if also != nil {
		also()
	}
	return nil
}

// Promise records who has been promised epoch.
func (l *Log) Promise(epoch ids.Epoch, holder uint64) error {
	m := l.manifest
	m.Promised, m.Holder = epoch, holder
	return l.save(m, nil)
}

// MarkWhole records that the log lacks nothing that it ever acknowledged.
func (l *Log) MarkWhole() error {
	m := l.manifest
	m.Condition = protocol.Condition_WHOLE
	return l.save(m, nil)
}

// Restart replaces the log with an empty one that follows base.
func (l *Log) Restart(base record.Position) error {
	s, err := l.nextSegment()
	if err != nil {
		return err
	}
	m := l.manifest
	m.Base, m.Oldest, m.Next = base, m.Next, m.Next+1
	if err := l.save(m, func() { l.index = newIndex(base); l.committed.Fire() }); err != nil {
		return errors.Join(err, s.file.Close())
	}
	l.closeSegments()
	l.segments = []*segment{s}
	return l.sweep()
}

// Append syncs a checked run after prev, which the log holds, and raises the
// commit mark as far towards commit as the run vouches for. Records that are
// already there stay, with what follows them; a conflicting suffix goes.
func (l *Log) Append(prev record.Position, run []byte, commit ids.Txid) error {
	b, end := batch{prev: prev, run: run}, prev
	for r := range record.All(run) {
		if end = r.Position(); l.index.holds(end) {
			b.prev, b.run = end, b.run[len(r):]
		}
	}
	b.commit = max(l.index.commit, min(commit, end.Txid))
	if len(b.run) > 0 {
		if b.prev.Txid < l.index.commit {
			return errs.Invalid.Errorf("record %d conflicts with a committed one", b.prev.Txid+1)
		}
		if err := l.writeBatch(b); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.index.commit = b.commit
	l.committed.Fire()
	return nil
}

func (l *Log) writeBatch(b batch) (err error) {
	s := l.segments[len(l.segments)-1]
	if s.end > sector && s.end+b.size() > int(s.Size) {
		if s, err = l.nextSegment(); err != nil {
			return err
		}
		l.segments = append(l.segments, s)
		m := l.manifest
		m.Next++
		if err := l.save(m, nil); err != nil {
			return err
		}
	}
	l.buffer = b.encode(l.buffer, s.seed(s.end))
	if _, err := s.file.WriteAt(l.buffer, int64(s.end)); err != nil {
		return err
	}
	if err := s.file.Sync(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.index.add(b, s, s.end)
	s.end += b.size()
	return nil
}

// Trim deletes whole segments of committed records below wanted, or below own
// while the log is larger than limit. The newest keep bytes always stay.
func (l *Log) Trim(wanted, own ids.Txid, keep, limit int64) error {
	var size int64
	for _, s := range l.segments {
		size += int64(s.end)
	}
	x, segments, batches := &l.index, 0, 0
	for _, s := range l.segments[:len(l.segments)-1] {
		below := wanted
		if size > limit {
			below = max(wanted, own)
		}
		if size -= int64(s.end); size < keep {
			break
		}
		rest := x.batches[batches:]
		n, _ := slices.BinarySearchFunc(rest, s, func(p place, s *segment) int {
			if p.segment == s {
				return -1
			}
			return 1
		})
		if n == len(rest) || rest[n].after >= below || rest[n].after > x.commit {
			break
		}
		segments, batches = segments+1, batches+n
	}
	if segments == 0 {
		return nil
	}
	m := l.manifest
	m.Base, m.Oldest = x.at(x.batches[batches].after), m.Oldest+uint64(segments)
	if err := l.save(m, func() { x.dropBatches(batches) }); err != nil {
		return err
	}
	l.discard(l.segments[:segments])
	l.segments = l.segments[segments:]
	return nil
}

// Await returns the last committed record, once that is above after.
func (l *Log) Await(ctx context.Context, after ids.Txid) (record.Position, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.index.commit <= after {
		if l.closed || ctx.Err() != nil {
			return record.Position{}, errs.Unavailable.Errorf("no record after %d is committed yet", after)
		}
		changed := l.committed.Wait()
		l.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
	return l.index.at(l.index.commit), nil
}

func (l *Log) closeSegments() {
	for _, s := range l.segments {
		_ = s.file.Close() // nothing acknowledged is unsynced
	}
	l.segments = nil
}

// Close releases the log's files.
func (l *Log) Close() {
	l.mu.Lock()
	l.closed = true
	l.committed.Fire()
	l.mu.Unlock()
	l.background.Wait()
	if s := <-l.spare; s != nil {
		_ = s.file.Close()
	}
	l.closeSegments()
}
