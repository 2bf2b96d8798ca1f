package compactor

import (
	"cmp"
	"context"
	"errors"

	"github.com/steadfs/steadfs/client/internal/pool"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// unstage moves to blocks the staged bytes in ranges of files.
func (r *round) unstage(ctx context.Context, staged []*wire.Reference, fallback ids.Layout) error {
	for _, file := range staged {
		// Bytes that cannot move now are safe where they are.
		if err := r.unstageFile(ctx, file, fallback); err != nil && !errors.Is(err, errs.Stale) && !errors.Is(err, errs.NoSpace) {
			return err
		}
	}
	return nil
}

func (r *round) unstageFile(ctx context.Context, file *wire.Reference, fallback ids.Layout) error {
	for offset := file.Extent.Offset; offset < file.Extent.End(); {
		page, err := wire.GetExtents.Call(ctx, r.nameNodes, &wire.ExtentsRequest{Inode: file.Inode, Offset: offset})
		if err != nil {
			return err
		}
		policy := cmp.Or(page.Attr.Policy.Value(), fallback)
		if r.layouts[pool.Kind{Policy: policy}].Parity < policy.Parity {
			return nil // the NameNode would refuse so weak a copy
		}
		if err := r.unstagePage(ctx, pool.Kind{Policy: policy, Volume: ids.Volume(page.Attr.Volume), Packed: true}, page); err != nil {
			return err
		}
		offset = page.Until
	}
	return nil
}

// unstagePage takes one swap, as a page has a bounded number of extents and of inline bytes.
func (r *round) unstagePage(ctx context.Context, kind pool.Kind, page *wire.ExtentsReply) (err error) {
	var staged []*wire.Extent
	var data [][]byte
	for _, e := range page.Extents {
		if e.Staged() {
			staged, data = append(staged, e), append(data, e.Inline)
		}
	}
	if len(staged) == 0 {
		return nil
	}
	if err := r.startWriting(ctx); err != nil {
		return err
	}
	stored, err := r.pool.Store(ctx, r.session, kind, data)
	if err != nil {
		return err
	}
	defer func() { stored.Done(err) }()
	request := new(wire.SwapRequest)
	for _, part := range stored.Parts {
		request.Ends, r.copied = append(request.Ends, part.End()), r.copied+part.Length
		// An extent that two blocks divide is left for the next round, which keeps the moves within a batch.
		for len(staged) > 0 && staged[0].Length <= part.Length {
			e := staged[0]
			request.Moves = append(request.Moves, &wire.Move{From: &wire.Reference{Inode: page.Attr.Inode, Extent: e}, Block: part.Block.Id, BlockOffset: part.Offset})
			staged, part.Offset, part.Length = staged[1:], part.Offset+e.Length, part.Length-e.Length
		}
		if part.Length > 0 {
			break
		}
	}
	_, err = wire.Swap.Call(ctx, r.session, request)
	return err
}
