package blocks

import (
	"context"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/blocks/internal/fetch"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Read makes one attempt to fill p from offset in the block. It fails with
// errs.Unavailable if it may succeed once nodes return, errs.Stale if the shards
// are no longer where b says or its token has expired, and errs.Corrupt if too
// many are damaged.
// The range must be synced; b.Length is not consulted.
func (c *Client) Read(ctx context.Context, b *wire.Block, offset int64, p []byte) error {
	if err := fetch.Validate(b); err != nil {
		return err
	}
	l := b.GetLayout().Value()
	if offset < 0 || offset > l.Capacity()-int64(len(p)) {
		return errs.Invalid.Errorf("%d bytes at offset %d lie outside block %d", len(p), offset, b.GetId())
	}
	for len(p) > 0 {
		room := chunk.MaxRun*chunk.Size*int64(l.Data) - offset%l.StripeSize()
		w := window{l, offset, p[:min(int64(len(p)), room)]}
		if err := c.pool.Columns(ctx, b, w.spans(), w.take); err != nil {
			return err
		}
		offset, p = offset+int64(len(w.p)), p[len(w.p):]
	}
	return nil
}

// window is a range of a block that takes one request to each column.
type window struct {
	layout ids.Layout
	offset int64
	p      []byte
}

// before is how many of a data column's bytes precede a block offset.
func (w window) before(column int, offset int64) int64 {
	cell, stripe := w.layout.CellSize(), w.layout.StripeSize()
	return offset/stripe*cell + min(max(offset%stripe-int64(column)*cell, 0), cell)
}

func (w window) spans() []chunk.Span {
	spans := make([]chunk.Span, chunk.Columns(w.layout))
	for c := range w.layout.Data {
		if from, to := w.before(c, w.offset), w.before(c, w.offset+int64(len(w.p))); from < to {
			spans[c] = chunk.Span{From: int(from / chunk.Size), To: int((to + chunk.Size - 1) / chunk.Size)}
		}
	}
	return spans
}

// take copies whatever part of a column's frames lies in the window.
func (w window) take(column, first int, frames []byte, _ bool) {
	cell, stripe := w.layout.CellSize(), w.layout.StripeSize()
	for at := int64(first) * chunk.Size; len(frames) > 0; at, frames = at+chunk.Size, frames[chunk.FrameSize:] {
		to := at/cell*stripe + int64(column)*cell + at%cell - w.offset
		if to > -chunk.Size && to < int64(len(w.p)) {
			copy(w.p[max(to, 0):], frames[max(-to, 0):chunk.Size])
		}
	}
}
