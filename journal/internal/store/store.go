// Package store is a JournalNode's disk: its promise and its log.
//
//  1. A change shows only after it is synced, and only one batch is ever unsynced.
//  2. Synced bytes never change. A batch that follows an earlier record than the
//     last one voids the records between, so replacing a suffix is atomic.
//  3. The manifest names the segments that make up the log: a missing one is
//     damage, and any other is rubbish.
//  4. A damaged log stays on disk, untouched, until Restart.
//  5. An open log needs no more room than it has set aside, as long as it is trimmed
//     and its batches fit its segments.
//
// State, Voters, Holds, Read, Await and Tend are safe at any time before Close, and
// only Read and Tend wait for the disk. The other methods take one caller at a time.
// After one fails, close the log and open it again, unless the error is
// errs.Invalid or errs.NoSpace.
package store

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/seat"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
	"github.com/steadfs/steadfs/journal/internal/signal"
)

// Options says how a log keeps its segments.
type Options struct {
	// SegmentSize is that of new segments, a multiple of 512.
	SegmentSize int
	// Recycle lets trimmed segments be written again. It must be off for a log that
	// is ever forked, as the fork shares their files.
	Recycle bool
}

// Log is an open journal directory.
type Log struct {
	fs         disk.FS
	dir        string
	spares     spares
	background sync.WaitGroup
	damage     error

	file     manifestFile
	segments []*segment
	buffer   []byte

	mu        sync.Mutex // the one caller that changes these reads them without it
	manifest  manifest
	index     index
	committed signal.Signal
	closed    bool
}

func newLog(fs disk.FS, dir string, o Options) *Log {
	return &Log{fs: fs, dir: dir, spares: spares{fs: fs, dir: dir, Options: o, working: make(chan struct{}, 1)}, file: manifestFile{fs: fs, dir: dir}}
}

// Damage is what Open found wrong, if anything.
func (l *Log) Damage() error { return l.damage }

// State describes the log. It leaves Loss to the caller.
func (l *Log) State() *protocol.State {
	_, _, room := l.spares.snapshot()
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
		Room:      room,
	}
}

// Voters is the set that was stored, if any, and its number.
func (l *Log) Voters() (voters string, number uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.manifest.Voters, l.manifest.Number
}

// Tend sets room aside if some is missing, and sees how much the disk has left.
// Call it now and then, as other programs fill and free the disk.
func (l *Log) Tend() { l.spares.tend() }

// Holds reports whether p is in the log or just before it. A blank or damaged
// log holds nothing until Restart.
func (l *Log) Holds(p record.Position) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.holds(p)
}

// save makes m durable, then shows it together with what else changes.
func (l *Log) save(m manifest, also func()) error {
	if err := l.file.write(m); err != nil {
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

// SetVoters records among which nodes a majority is counted.
func (l *Log) SetVoters(voters string, number uint64) error {
	m := l.manifest
	m.Voters, m.Number = voters, number
	return l.save(m, nil)
}

// MarkLost records that the log lacks something that it acknowledged.
func (l *Log) MarkLost() error {
	m := l.manifest
	m.Condition = protocol.Condition_LOST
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
	s, err := l.nextSegment(true)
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
	defer l.background.Go(l.spares.tend)
	return l.sweep()
}

// Append syncs a checked run after prev, which the log holds, and raises the
// commit mark as far towards commit as the run vouches for. Records that are
// already there stay, with what follows them; a conflicting suffix goes.
//
// A commit of zero is from a writer that is still opening its epoch, which alone may
// use the last spare segment. After errs.NoSpace, trim and try again.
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
		if err := l.writeBatch(b, commit == 0); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.index.commit = b.commit
	l.committed.Fire()
	return nil
}

func (l *Log) writeBatch(b batch, opening bool) (err error) {
	s := l.segments[len(l.segments)-1]
	if s.end > sector && s.end+b.size() > int(s.Size) {
		if s, err = l.nextSegment(opening); err != nil {
			return err
		}
		l.segments = append(l.segments, s)
		m := l.manifest
		m.Next++
		if err := l.save(m, nil); err != nil {
			return err
		}
	}
	// A batch that is larger than a segment gets its room first, so that a full disk cannot tear it.
	if err := fill(s.file, int(s.Size), s.end+b.size()); err != nil {
		return asNoSpace(err)
	}
	l.buffer = s.padded(b.encode(l.buffer, s.seed(s.end)))
	if _, err := s.file.WriteAt(l.buffer, int64(s.end)); err != nil {
		return err
	}
	if err := s.file.Sync(); err != nil {
		return err
	}
	seat.Syncs.Count()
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
	for _, s := range l.segments[:max(len(l.segments)-1, 0)] {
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
		s.retire()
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
	l.spares.close()
	l.closeSegments()
}
