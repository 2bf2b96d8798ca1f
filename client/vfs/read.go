package vfs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/steadfs/steadfs/client/internal/delta"
	"github.com/steadfs/steadfs/client/internal/extents"
	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/client/internal/readahead"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	extentsPerFetch = 512
	// A read that waits for DataNodes tries again ever more slowly, up to this.
	maxReadPause = 500 * time.Millisecond
)

// errShrunk means that a read must start again with the new size.
var errShrunk = errors.New("the file has shrunk")

// Read fills p from offset; it is short only at the end of the file. It waits
// for DataNodes that may return, and fails with errs.Corrupt if the bytes are lost.
func (h *Handle) Read(ctx context.Context, p []byte, offset int64) (int, error) {
	n, loan, err := h.Borrow(ctx, p, offset)
	defer loan.Return()
	for _, part := range loan.Parts {
		p = p[copy(p, part):]
	}
	return n, err
}

// Loan is bytes that the client has fetched ahead.
type Loan = readahead.Loan

// Borrow is Read, but if the loan has any parts, the bytes are in those and not in p. Return it.
func (h *Handle) Borrow(ctx context.Context, p []byte, offset int64) (int, Loan, error) {
	const maxRereads = 3
	for f, rereads := h.file, 0; ; rereads++ {
		var loan Loan
		n, foreign, err := h.read(ctx, p, offset, &loan)
		f.mu.Lock()
		// A kernel's pages are now as new as the file. But if another's change has come in between,
		// the bytes may be from either side of it.
		known := f.foreign == foreign || f.outdated.Len() == 0 || rereads == maxRereads
		if known && err == nil {
			f.outdated.Cut(ranges.Span{From: offset, To: offset + int64(len(p))})
		}
		if f.mu.Unlock(); known || err != nil {
			return n, loan, err
		}
		loan.Return()
	}
}

// read also returns the foreign version at which it began.
func (h *Handle) read(ctx context.Context, p []byte, offset int64, loan *Loan) (n int, foreign uint64, err error) {
	if offset < 0 {
		return 0, 0, errs.Invalid.Errorf("negative offset")
	}
	f := h.file
	ctx, cancel := f.client.bound(ctx)
	defer cancel()
	attr := f.client.cached(ctx, f.inode)
	if attr == nil {
		reply, err := f.fetch(ctx, f.client.nameNodes, &wire.ExtentsRequest{Inode: uint64(f.inode), Offset: offset, Limit: extentsAtOpen})
		if err != nil {
			return 0, 0, err
		}
		attr = reply.Attr
	}
	f.mu.Lock()
	f.learnLocked(attr)
	size, stamp, foreign := f.sizeLocked(), f.stamp, f.foreign
	f.mu.Unlock()
	p = p[:max(min(int64(len(p)), size-offset), 0)]
	h.count(len(p), 0)
	var whole bool
	if *loan, whole = h.ahead.Lend(ctx, offset, int64(len(p)), size, stamp); whole {
		return len(p), foreign, nil
	}
	n, err = f.read(ctx, p, offset)
	return n, foreign, err
}

func (f *file) read(ctx context.Context, p []byte, offset int64) (int, error) {
	var pause time.Duration
	for refetch := false; ; refetch = true {
		n, needed, err := f.resolve(ctx, p, offset, refetch)
		if errors.Is(err, errShrunk) {
			continue
		}
		if err != nil {
			return 0, err
		}
		failures := extents.Read(ctx, f.client.blocks, p, offset, needed)
		if len(failures) == 0 {
			return n, nil
		}
		if ctx.Err() != nil {
			return 0, gaveUp(ctx)
		}
		// Only a block just described by the NameNode can be judged.
		for _, failure := range failures {
			if refetch && (failure.Value.Block.Lost || errors.Is(failure.Err, errs.Corrupt)) {
				return 0, errs.Corrupt.Errorf("inode %d is unreadable at offset %d: run steadfs fsck: %w", f.inode, failure.From, failure.Err)
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		pause = min(2*pause+5*time.Millisecond, maxReadPause)
	}
}

// resolve fills the parts of p that are buffered, and returns the length of the
// read and the extents that hold the rest.
func (f *file) resolve(ctx context.Context, p []byte, offset int64, refetch bool) (n int, needed []extents.Extent, err error) {
	need := func(e extents.Extent) { needed = append(needed, e) }
	f.mu.Lock()
	length := max(min(int64(len(p)), f.sizeLocked()-offset), 0)
	wanted := []ranges.Span{{From: offset, To: offset + length}}
	if f.filling != nil {
		wanted = f.filling.delta.Read(p, offset, wanted)
	}
	for _, b := range slices.Backward(f.queue) {
		if !b.landedLocked() {
			wanted = b.delta.Read(p, offset, wanted)
		}
	}
	if length == 0 {
		wanted = nil
	}
	wanted = delta.ZeroFrom(f.attr.Size, p, offset, wanted)
	unknown, neighbours := wanted, false
	if !refetch && len(wanted) > 0 {
		unknown, neighbours = nil, f.learnNearbyLocked()
		for _, s := range wanted {
			unknown = f.extents.Cover(s, unknown, need)
		}
	}
	f.mu.Unlock()

	// Nothing buffered lay over these spans, so any later version serves for them.
	for len(unknown) > 0 {
		from := unknown[0].From
		reply, err := f.fetch(ctx, f.client.nameNodes, &wire.ExtentsRequest{Inode: uint64(f.inode), Offset: from, Limit: extentsPerFetch, Neighbours: neighbours})
		if err != nil {
			return 0, nil, err
		}
		if reply.Attr.Size < unknown[len(unknown)-1].To {
			return 0, nil, errShrunk
		}
		var fetched extents.Map
		if err := fetched.Learn(from, reply); err != nil {
			return 0, nil, err
		}
		var rest []ranges.Span
		for _, s := range unknown {
			rest = fetched.Cover(s, rest, need)
		}
		unknown = rest
	}
	return int(length), needed, nil
}

// fetch asks for extents, and remembers them if they are the newest.
func (f *file) fetch(ctx context.Context, to rpc.Caller, request *wire.ExtentsRequest) (*wire.ExtentsReply, error) {
	if err := f.client.ahead.settle(ctx, f.inode); err != nil {
		return nil, err
	}
	ticket := f.client.cache.Ticket()
	request.Holder = ticket.Holder
	reply, err := wire.GetExtents.Call(ctx, to, request)
	if err != nil {
		return nil, err
	}
	if f.client.cache.Put(ticket, reply.Attr); request.Neighbours {
		f.client.nearby.keep(f.inode, reply.Neighbours)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.learnLocked(reply.Attr); f.attr.ContentVersion == reply.Attr.ContentVersion && reply.Until > request.Offset {
		err = f.extents.Learn(request.Offset, reply)
		f.countExtents()
	}
	return reply, err
}

// Seek finds the first hole, or the first data, at or after offset. The end of
// the file counts as a hole; found is false past the end or if no data follows.
func (h *Handle) Seek(ctx context.Context, offset int64, hole bool) (at int64, found bool, err error) {
	placing, cancelPlacing := h.file.client.bound(ctx)
	defer cancelPlacing()
	if err := h.file.place(placing, false); err != nil {
		return 0, false, err
	}
	f := h.file
	ctx, cancel := f.client.bound(ctx)
	defer cancel()
	if err := f.commit(ctx); err != nil || offset < 0 {
		return 0, false, err
	}
	for at = offset; ; {
		reply, err := f.fetch(ctx, f.client.nameNodes, &wire.ExtentsRequest{Inode: uint64(f.inode), Offset: at, Limit: extentsAtOpen})
		if err != nil || offset >= reply.Attr.Size {
			return 0, false, err
		}
		var fetched extents.Map
		if err := fetched.Learn(at, reply); err != nil {
			return 0, false, err
		}
		for e := range fetched.Within(ranges.Span{From: at, To: reply.Attr.Size}) {
			if e.Value.Hole() == hole {
				return e.From, true, nil
			}
			at = e.To
		}
		if at >= reply.Attr.Size {
			return reply.Attr.Size, hole, nil
		}
	}
}

// Extents returns a file's first committed extents from an offset, and their blocks.
func (c *Client) Extents(ctx context.Context, inode Inode, offset int64) (*wire.ExtentsReply, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	return wire.GetExtents.Call(ctx, c.nameNodes, &wire.ExtentsRequest{Inode: uint64(inode), Offset: offset, Limit: extentsAtOpen})
}
