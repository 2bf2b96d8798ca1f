package fsck

import (
	"context"
	"errors"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// readSize is how much of a file is read at a time.
const readSize = 1 << 20

// extents visits a file's extents, each with its block unless it is inline.
func (c *Checker) extents(ctx context.Context, inode uint64, visit func(*wire.Extent, *wire.Block) error) error {
	for offset := int64(0); ; {
		page, err := wire.GetExtents.Call(ctx, c.nameNodes, &wire.ExtentsRequest{Inode: inode, Offset: offset})
		if err != nil {
			return err
		}
		named := map[uint64]*wire.Block{}
		for _, b := range page.Blocks {
			named[b.Id] = b
		}
		for _, e := range page.Extents {
			if err := visit(e.Slice(offset, page.Attr.Size), named[e.Block]); err != nil {
				return err
			}
		}
		if offset = page.Until; offset >= page.Attr.Size {
			return nil
		}
	}
}

// probe reads a file's part of each suspect block: the damage may lie elsewhere.
func (k *check) probe(ctx context.Context, f *File) error {
	buffer := make([]byte, readSize)
	err := k.extents(ctx, f.Attr.Inode, func(e *wire.Extent, b *wire.Block) error {
		if k.seen[e.Block] < suspect || slices.Contains(f.Missing, e.Block) {
			return nil
		}
		failure := k.try(ctx, e, b, buffer)
		if failure == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		now, err := k.locate(ctx, e.Block)
		if now == nil {
			return err
		}
		if failure = k.try(ctx, e, now, buffer); failure != nil {
			// No file names bytes past a block's end, so the extent has moved if they are there now.
			if now, err = k.locate(ctx, e.Block); now == nil || now.Length < e.BlockOffset+e.Length {
				return err
			}
			k.seen[e.Block], f.Missing = missing, append(f.Missing, e.Block)
			silent := slices.ContainsFunc(now.Shards, func(at *wire.Location) bool { return k.states[at.Node] == wire.DataNodeSilent })
			f.Awaited = f.Awaited || silent || !errors.Is(failure, errs.Corrupt)
		}
		return ctx.Err()
	})
	if errors.Is(err, errs.Stale) {
		f.Missing = nil // the file has been deleted
		return nil
	}
	return err
}

func (k *check) try(ctx context.Context, e *wire.Extent, b *wire.Block, buffer []byte) error {
	b = k.reachable(b)
	for at := int64(0); at < e.Length; at += readSize {
		if err := k.blocks.Read(ctx, b, e.BlockOffset+at, buffer[:min(readSize, e.Length-at)]); err != nil {
			return err
		}
	}
	return nil
}
