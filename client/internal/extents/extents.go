// Package extents remembers where a file's committed bytes lie, and reads them.
package extents

import (
	"context"
	"math"
	"sync"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// parallelReads bounds the block reads that one Read has in flight.
const parallelReads = 8

// Source is where a range's bytes are: in a block, inline, or with neither a hole.
type Source struct {
	Block  *wire.Block
	Offset int64
	Inline []byte
}

// Hole reports whether the range has no bytes.
func (s Source) Hole() bool { return s.Block == nil && s.Inline == nil }

// Slice implements ranges.Value.
func (s Source) Slice(from, to int64) Source {
	if s.Block != nil {
		s.Offset += from
	} else if s.Inline != nil {
		s.Inline = s.Inline[from:to]
	}
	return s
}

// Join implements ranges.Value.
func (s Source) Join(length int64, next Source) (Source, bool) {
	return s, s.Hole() && next.Hole() || s.Block != nil && s.Block == next.Block && s.Offset+length == next.Offset
}

// Extent is a range of a file and its source.
type Extent = ranges.Range[Source]

// Map is the part of a file that is known; what it does not cover is unknown.
type Map struct {
	ranges.Map[Source]
	inline int // bytes ever added
}

// inlineUnit is about the memory of an extent.
const inlineUnit = 256

// Weight is the map's memory, in extents. Inline bytes count even once replaced.
func (m *Map) Weight() int { return m.Len() + m.inline/inlineUnit }

// Put adds one extent.
func (m *Map) Put(e Extent) {
	m.inline += len(e.Value.Inline)
	m.Set(e.Span, e.Value)
}

// Learn adds what a reply says of the file from the offset that was asked for.
func (m *Map) Learn(from int64, reply *wire.ExtentsReply) error {
	named := make(map[uint64]*wire.Block, len(reply.Blocks))
	for _, b := range reply.Blocks {
		named[b.Id] = b
	}
	for _, e := range reply.Extents {
		if e.Block != 0 && named[e.Block] == nil || e.Block == 0 && int64(len(e.Inline)) != e.Length {
			return errs.Corrupt.Errorf("inode %d has no bytes for its extent at %d: run steadfs fsck", reply.Attr.GetInode(), e.Offset)
		}
	}
	until := reply.Until
	if until >= reply.Attr.GetSize() {
		until = math.MaxInt64
	}
	m.Set(ranges.Span{From: from, To: until}, Source{})
	m.add(reply.Extents, named)
	return nil
}

// Apply follows a commit that has succeeded; named has the blocks it names.
func (m *Map) Apply(commit *wire.CommitRequest, named map[uint64]*wire.Block) {
	if commit.Truncate != nil {
		m.Set(ranges.Span{From: *commit.Truncate, To: math.MaxInt64}, Source{})
	}
	m.add(commit.Extents, named)
}

func (m *Map) add(extents []*wire.Extent, named map[uint64]*wire.Block) {
	for _, e := range extents {
		source := Source{Block: named[e.Block], Offset: e.BlockOffset}
		if len(e.Inline) > 0 {
			source.Inline = e.Inline
		}
		m.Put(Extent{Span: ranges.Span{From: e.Offset, To: e.End()}, Value: source})
	}
}

// Failure is an extent that could not be read.
type Failure struct {
	Extent
	Err error
}

// Read makes one attempt at each extent. p holds the file from offset.
func Read(ctx context.Context, client *blocks.Client, p []byte, offset int64, extents []Extent) []Failure {
	var (
		mu       sync.Mutex
		failures []Failure
	)
	work := func() {
		for {
			mu.Lock()
			if len(extents) == 0 {
				mu.Unlock()
				return
			}
			e := extents[0]
			extents = extents[1:]
			mu.Unlock()
			part := p[e.From-offset : e.To-offset]
			if e.Value.Block == nil {
				clear(part[copy(part, e.Value.Inline):])
			} else if err := client.Read(ctx, e.Value.Block, e.Value.Offset, part); err != nil {
				mu.Lock()
				failures = append(failures, Failure{e, err})
				mu.Unlock()
			}
		}
	}
	var helpers sync.WaitGroup
	for range min(len(extents), parallelReads) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
	return failures
}
