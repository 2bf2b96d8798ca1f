package vfs

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/steadfs/steadfs/client/internal/extents"
	"github.com/steadfs/steadfs/client/internal/ranges"
)

// A kernel writes a mapping back in whole pages. If another client has written to such a
// page since the kernel read it, the page would undo that. So a file that may be mapped
// remembers where the bytes lay before another client's change, until the kernel's pages
// have gone or are read again. Of such a page only the bytes that differ from those are written.

// wholeFile is every offset.
var wholeFile = ranges.Span{To: math.MaxInt64}

// outdateLocked comes before the extents are forgotten for another client's change. Pages
// that are outdated already stay as old as they were.
func (f *file) outdateLocked() {
	if f.writers == 0 || f.client.kernel.Load() == nil {
		return
	}
	// The pages have this client's own changes too, answered or not.
	for b := range f.layersLocked() {
		if b.sent != nil {
			f.extents.Apply(b.sent.request, b.sent.named)
			continue
		}
		for span := range b.delta.Changed {
			f.extents.Cut(span)
		}
	}
	for _, gap := range f.outdated.Cover(wholeFile, nil, func(extents.Extent) {}) {
		for e := range f.extents.Within(gap) {
			f.outdated.Put(e)
		}
	}
}

// DroppingPages comes before the kernel drops all of a file's pages. Call dropped if it has.
func (c *Client) DroppingPages(inode Inode) (dropped func()) {
	f := c.files.get(inode)
	if f == nil {
		return func() {}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	foreign := f.foreign
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.foreign == foreign {
			f.outdated = extents.Map{}
		}
	}
}

// WriteBack is Write for at most 1 MiB of the pages of a mapping.
func (h *Handle) WriteBack(ctx context.Context, pages []byte, offset int64) error {
	if err := checkRange(offset, int64(len(pages))); err != nil {
		return err
	}
	if _, done, err := h.did(ctx, actWrite); done {
		return err
	}
	f, span := h.file, ranges.Span{From: offset, To: offset + int64(len(pages))}
	f.want(1) // so that the lease stays while the pages are merged
	defer f.want(-1)
	var sides *sides
	for {
		var (
			before  []extents.Extent
			foreign uint64
		)
		err := h.withLease(ctx, false, func(f *file) error {
			merged := pages
			if before, foreign = slices.Collect(f.outdated.Within(span)), f.foreign; len(before) > 0 {
				if sides == nil || sides.foreign != foreign {
					return ErrUnsure
				}
				merged = sides.merge(pages, offset, before)
				f.rebaseLocked(pages, merged, offset)
			}
			f.writeLocked(ctx, offset, merged, false)
			return nil
		})
		if !errors.Is(err, ErrUnsure) {
			return err
		}
		if sides, err = f.readSides(ctx, span, before, foreign); err != nil {
			return err
		}
	}
}

// rebaseLocked follows a merge. The kernel may write a page back again before it drops
// it, so one that still lacks another's bytes is compared with itself from now on.
func (f *file) rebaseLocked(pages, merged []byte, offset int64) {
	const page = 4 << 10
	f.outdated.Cut(ranges.Span{From: offset, To: offset + int64(len(pages))})
	for from := 0; from < len(pages) && f.outdated.Weight() < maxFileExtents/2; from += page {
		if to := min(from+page, len(pages)); !bytes.Equal(pages[from:to], merged[from:to]) {
			span := ranges.Span{From: offset + int64(from), To: offset + int64(to)}
			f.outdated.Put(extents.Extent{Span: span, Value: extents.Source{Inline: bytes.Clone(pages[from:to])}})
		}
	}
	f.countExtents()
}

func (f *file) want(more int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanting += more
	f.settleLocked()
}

// sides is a range of a file before other clients' changes, and at a foreign version after them.
type sides struct {
	old, now []byte
	foreign  uint64
	// freed are the parts whose old bytes have gone. Stores there cannot be told apart, so all of the page wins.
	freed []extents.Failure
}

func (f *file) readSides(ctx context.Context, span ranges.Span, before []extents.Extent, foreign uint64) (*sides, error) {
	ctx, cancel := f.client.bound(ctx)
	defer cancel()
	s := &sides{old: make([]byte, span.Len()), now: make([]byte, span.Len()), foreign: foreign}
	if _, err := f.read(ctx, s.now, span.From); err != nil {
		return nil, err
	}
	s.freed = extents.Read(ctx, f.client.blocks, s.old, span.From, before)
	return s, nil
}

// merge returns pages with the file's present bytes wherever they are outdated and as before.
func (s *sides) merge(pages []byte, offset int64, outdated []extents.Extent) []byte {
	merged := bytes.Clone(pages)
	for _, e := range outdated {
		for i := e.From - offset; i < e.To-offset; i++ {
			if pages[i] == s.old[i] {
				merged[i] = s.now[i]
			}
		}
	}
	for _, e := range s.freed {
		copy(merged[e.From-offset:e.To-offset], pages[e.From-offset:])
	}
	return merged
}
