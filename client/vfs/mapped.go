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
	for _, gap := range f.outdated.Cover(wholeFile, nil, func(extents.Extent) {}) {
		for e := range f.extents.Within(gap) {
			f.outdated.Put(e)
		}
	}
}

// Paged follows a read whose bytes may be for the kernel's pages.
func (h *Handle) Paged(offset, length int64) {
	h.file.mu.Lock()
	defer h.file.mu.Unlock()
	h.file.outdated.Cut(ranges.Span{From: offset, To: offset + length})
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
	f, span := h.file, ranges.Span{From: offset, To: offset + int64(len(pages))}
	f.want(1) // so that the lease stays while the pages are merged
	defer f.want(-1)
	var (
		merged []byte
		stamp  uint64
	)
	for {
		var before []extents.Extent
		err := h.withLease(ctx, false, func(f *file) error {
			switch before = slices.Collect(f.outdated.Within(span)); {
			case len(before) == 0:
				merged = pages
			case merged == nil || stamp != f.stamp:
				stamp = f.stamp
				return ErrUnsure
			default: // the kernel may write them back again before it drops them
				f.outdated.Put(extents.Extent{Span: span, Value: extents.Source{Inline: bytes.Clone(pages)}})
				defer f.countExtents()
			}
			b := f.dirtyLocked()
			b.delta.Write(offset, merged)
			f.editedLocked(b)
			return nil
		})
		if !errors.Is(err, ErrUnsure) {
			return err
		}
		if merged, err = f.mergePages(ctx, pages, offset, before); err != nil {
			return err
		}
	}
}

func (f *file) want(more int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanting += more
	f.settleLocked()
}

// mergePages returns pages with the file's present bytes wherever the pages are as before.
func (f *file) mergePages(ctx context.Context, pages []byte, offset int64, before []extents.Extent) ([]byte, error) {
	ctx, cancel := f.client.bound(ctx)
	defer cancel()
	old, now, merged := make([]byte, len(pages)), make([]byte, len(pages)), bytes.Clone(pages)
	if _, err := f.read(ctx, now, offset); err != nil {
		return nil, err
	}
	// If the old bytes have been freed already, the stores cannot be told apart, and all are kept.
	failures := extents.Read(ctx, f.client.blocks, old, offset, before)
	for _, e := range before {
		if slices.ContainsFunc(failures, func(failure extents.Failure) bool { return failure.Span == e.Span }) {
			continue
		}
		for i := e.From - offset; i < e.To-offset; i++ {
			if pages[i] == old[i] {
				merged[i] = now[i]
			}
		}
	}
	return merged, nil
}
