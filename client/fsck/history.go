package fsck

import (
	"context"
	"errors"
	"fmt"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// history checks the blocks of which snapshots keep bytes that no file has any more.
func (k *check) history(ctx context.Context) error {
	for request := new(wire.KeptRequest); ; {
		page, err := wire.ListKept.Call(ctx, k.nameNodes, request)
		if errors.Is(err, errs.Unsupported) { // the active has yet to be upgraded, so there are no snapshots
			return nil
		} else if err != nil {
			return err
		}
		for _, kept := range page.Blocks {
			if err := k.kept(ctx, kept); err != nil {
				return err
			}
		}
		if request.After = page.After; page.After == 0 {
			return nil
		}
	}
}

func (k *check) kept(ctx context.Context, kept *wire.KeptBlock) error {
	id := kept.Health.Block.Id
	if err := k.block(ctx, &Block{BlockHealth: kept.Health}); err != nil || k.seen[id] < suspect {
		return err
	}
	// The compactor may be moving the bytes, so they are lost only if they fail twice.
	lost, err := k.historyLost(ctx, id)
	if lost && err == nil {
		lost, err = k.historyLost(ctx, id)
	}
	if !lost || err != nil {
		return err
	}
	if k.seen[id] = missing; len(k.report.Problems) < wire.MaxBatch {
		k.report.Problems = append(k.report.Problems,
			fmt.Sprintf("%s has bytes in block %d that cannot be read: bring back its DataNodes, or see 'Lost bytes' in docs/volumes.md", kept.Keeper, id))
	}
	return nil
}

// historyLost reads history's part of a block.
func (k *check) historyLost(ctx context.Context, id uint64) (bool, error) {
	var block *wire.Block
	buffer := make([]byte, readSize)
	for request := (&wire.ReferencesRequest{Block: id, History: true}); ; {
		page, err := wire.References.Call(ctx, k.nameNodes, request)
		if err != nil {
			return false, err
		}
		if block == nil {
			block = page.Block
		}
		for _, ref := range page.References {
			if request.After = ref; ref.Extent.Died != 0 && k.try(ctx, ref.Extent, block, buffer) != nil {
				return true, ctx.Err()
			}
		}
		if !page.More {
			return false, nil
		}
	}
}
