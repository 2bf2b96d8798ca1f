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

// reclaim frees the orphans that every live session has seen and none has claimed.
func (t *Term) reclaim() error {
	for after, more := ids.Txid(0), true; more && !t.safeMode.Load(); {
		var inodes []uint64
		var seen ids.Txid
		err := t.peek(func(v state.View) error {
			if v.Totals().Orphans > 0 {
				seen = t.seenByAll(v)
				inodes, after = v.Orphans(after)
			}
			return nil
		})
		if err != nil || len(inodes) == 0 {
			return err
		}
		more = after != 0 && after < seen
		err = t.background("Reclaim", func(tx *state.Tx) error {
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

func (t *Term) seenByAll(v state.View) ids.Txid {
	seen := v.Txid()
	for _, s := range v.Sessions() {
		if id := ids.Session(s.Id); !s.Ended && !t.lapsed(id) {
			t.withPresence(id, func(p *presence) { seen = min(seen, p.orphansSeen) })
		}
	}
	return seen
}

// finishDeferred does what was too long for the records that asked for it.
func (t *Term) finishDeferred() error {
	if t.safeMode.Load() {
		return nil
	}
	return errors.Join(t.background("TrimOverhang", (*state.Tx).TrimOverhang), t.background("SpreadPolicy", (*state.Tx).SpreadPolicy),
		t.background("ReleaseHolds", (*state.Tx).ReleaseHolds))
}

func (t *Term) registerDataNodes() error {
	// DataNodes ignore this epoch. If no other NameNode has taken over, the journal
	// is younger than they are, and the next epoch will be above theirs.
	if t.Blocks.HighestEpoch() > t.writer.Epoch() {
		return fmt.Errorf("a DataNode has seen a higher epoch: %w", journal.ErrRenew)
	}
	var outdated []*state.DataNode
	err := t.peek(func(v state.View) error {
		outdated = t.Blocks.Learn(v.DataNodes())
		return nil
	})
	if err != nil || len(outdated) == 0 {
		return err
	}
	return t.background("Register", func(tx *state.Tx) error {
		for _, n := range outdated {
			tx.Register(ids.Node(n.Name), n.Address, n.Rack)
		}
		return nil
	})
}

func (t *Term) keepBlocks() error {
	for more := true; more && t.life.Err() == nil; {
		var view *store.View
		found, err := t.keeper.Round(func() (_ state.View, err error) {
			view, err = t.Store.View()
			return state.View{Reader: view}, err
		})
		if view != nil {
			view.Close()
		}
		if err == nil {
			err = t.act(found)
		}
		if err != nil {
			return err
		}
		more = found.More
	}
	return nil
}

func (t *Term) act(found blockmap.Findings) error {
	for blocks := range slices.Chunk(found.Seal, wire.MaxBatch) {
		err := t.background("RecoverBlocks", func(tx *state.Tx) error {
			for _, id := range blocks {
				tx.Seal(id)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if found.Unknown == 0 {
		return nil
	}
	return t.background("RaiseBlockMark", func(tx *state.Tx) error {
		if tx.RaiseBlockMark(found.Unknown) {
			t.safeMode.Store(true)
			t.Log.Error("a DataNode holds a block that this namespace never allocated, so safe mode is on; "+
				"put back the newer metadata, or see 'steadfs admin restore'", "block", found.Unknown)
		}
		return nil
	})
}
