package active

import (
	"errors"
	"fmt"
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// upkeep is the work that the NameNode does unasked.
type upkeep struct{ *parts }

// reclaim frees the orphans that every live session has seen, that none has claimed, and
// that no silent one may have open.
func (u *upkeep) reclaim() error {
	for after, more := ids.Txid(0), true; more; {
		var inodes []uint64
		var seen ids.Txid
		err := u.pipeline.Peek(func(v state.View) error {
			if totals := v.Totals(); totals.Orphans > 0 && !totals.SafeMode {
				var silent []ids.Session
				seen, silent = u.sessions.SeenByAll(v)
				inodes, after = v.Orphans(after)
				inodes = slices.DeleteFunc(inodes, func(inode uint64) bool {
					return slices.ContainsFunc(silent, func(s ids.Session) bool { return u.callbacks.MayHaveOpen(s, ids.Inode(inode)) })
				})
			} else {
				after = 0
			}
			return nil
		})
		if err != nil || len(inodes) == 0 && after == 0 {
			return err
		}
		more = after != 0 && after < seen
		err = u.pipeline.Background("Reclaim", func(tx *state.Tx) error {
			if inodes = tx.Reclaim(inodes, seen); len(inodes) > 0 {
				return state.ErrAgain
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// unlessSafe is background work that safe mode holds up.
func (p *parts) unlessSafe(label string, run func(*state.Tx) error) error {
	return p.pipeline.Background(label, func(tx *state.Tx) error {
		if tx.View().Totals().SafeMode {
			return nil
		}
		return run(tx)
	})
}

// finishDeferred does what was too long for the records that asked for it.
func (u *upkeep) finishDeferred() error {
	return errors.Join(u.unlessSafe("TrimOverhang", (*state.Tx).TrimOverhang), u.unlessSafe("SpreadPolicy", (*state.Tx).SpreadPolicy),
		u.unlessSafe("ReleaseHolds", (*state.Tx).ReleaseHolds), u.raiseLevel())
}

// raiseLevel waits for every NameNode, as any of them may have to take over.
func (u *upkeep) raiseLevel() error {
	if len(u.NotUpgraded()) > 0 {
		return nil
	}
	return u.pipeline.Background("RaiseLevel", func(tx *state.Tx) error {
		tx.RaiseLevel(wire.FeatureLevel)
		return nil
	})
}

func (u *upkeep) registerDataNodes() error {
	// DataNodes ignore this epoch. If no other NameNode has taken over, the journal
	// is younger than they are, and the next epoch will be above theirs.
	if u.Blocks.HighestEpoch() > u.epoch {
		return fmt.Errorf("a DataNode has seen a higher epoch: %w", journal.ErrRenew)
	}
	var outdated []*state.DataNode
	err := u.pipeline.Peek(func(v state.View) error {
		outdated = u.Blocks.Learn(v.DataNodes())
		return nil
	})
	if err != nil || len(outdated) == 0 {
		return err
	}
	return u.pipeline.Background("Register", func(tx *state.Tx) error {
		for _, n := range outdated {
			tx.Register(ids.Node(n.Name), n.Address, n.Rack)
		}
		return nil
	})
}

func (u *upkeep) keepBlocks() error {
	for more := true; more && u.pipeline.Life().Err() == nil; {
		var view *store.View
		found, err := u.warden.Round(func() (_ state.View, err error) {
			view, err = u.Store.View()
			return state.View{Reader: view}, err
		})
		if view != nil {
			view.Close()
		}
		if err == nil {
			err = u.act(found)
		}
		if err != nil {
			return err
		}
		more = found.More
	}
	return nil
}

func (u *upkeep) act(found blockmap.Findings) error {
	if err := errors.Join(editBlocks(u, "RecoverBlocks", found.Seal, (*state.Tx).Seal), editBlocks(u, "WidenBlocks", found.Widen, (*state.Tx).Widen)); err != nil {
		return err
	}
	if found.Unknown == 0 {
		return nil
	}
	return u.pipeline.Background("RaiseBlockMark", func(tx *state.Tx) error {
		if tx.RaiseBlockMark(found.Unknown) {
			u.Log.Error("a DataNode holds a block that this namespace never allocated, so safe mode is on; "+
				"put back the newer metadata, or see 'steadfs admin restore'", "block", found.Unknown)
		}
		return nil
	})
}

func editBlocks[Block any](u *upkeep, label string, all []Block, edit func(*state.Tx, Block)) error {
	for blocks := range slices.Chunk(all, wire.MaxBatch) {
		err := u.pipeline.Background(label, func(tx *state.Tx) error {
			for _, b := range blocks {
				edit(tx, b)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
