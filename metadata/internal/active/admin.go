package active

import (
	"cmp"
	"context"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

func (t *Term) report(ctx context.Context, _ *wire.Empty) (*wire.ClusterReport, error) {
	return read(ctx, t, func(v state.View) (*wire.ClusterReport, error) {
		totals := v.Totals()
		report := &wire.ClusterReport{
			Inodes: totals.Inodes, Blocks: totals.Blocks, Orphans: totals.Orphans,
			DefaultPolicy: wire.NewLayout(t.policy), LeftBehind: t.LeftBehind(),
			Terms: v.Terms(), Sessions: totals.Sessions, Calls: t.calls.Load(),
		}
		layout, err := t.Blocks.Layout(t.policy)
		if err == nil {
			report.WriteLayout = wire.NewLayout(layout)
		}
		if refusal := cmp.Or(err, t.writable()); refusal != nil {
			report.WriteRefusal, report.Full = refusal.Error(), errs.KindOf(refusal) == errs.NoSpace
		}
		t.keeper.Report(report)
		report.Holds = slices.DeleteFunc(v.Holds(), (*wire.Hold).GetEnded)
		if totals.SafeMode {
			report.SafeMode = safeModeReason(totals)
		}
		if totals.InDoubt() {
			var complete bool
			report.Doubt, complete = t.keeper.Doubt()
			report.Doubt.Restored, report.Counting = totals.Restored != 0, report.Counting || !complete
		}
		return report, nil
	})
}

func safeModeReason(totals *state.Totals) string {
	switch {
	case !totals.InDoubt():
		return "on until 'steadfs admin safemode leave'"
	case totals.Restored != 0:
		return "on since the namespace was restored from a backup: check it with 'steadfs fsck'"
	}
	return "on because the DataNodes hold data that this namespace does not know: put back the NameNodes' and JournalNodes' directories, or see 'steadfs admin restore'"
}

func (t *Term) setSafeMode(ctx context.Context, r *wire.SafeModeRequest) (*wire.Empty, error) {
	return command(ctx, t, "SetSafeMode", func(tx *state.Tx) (*wire.Empty, error) {
		if !r.On && !r.Discard && tx.View().Totals().InDoubt() {
			if doubt, complete := t.keeper.Doubt(); !complete || doubt.Shards > 0 || len(doubt.Unheard) > 0 {
				return nil, errs.Busy.Errorf("leaving safe mode may delete data that the namespace does not know: see 'steadfs status', or add -force")
			}
		}
		tx.SetSafeMode(r.On)
		t.safeMode.Store(r.On)
		return empty, nil
	})
}

func (t *Term) drain(ctx context.Context, r *wire.DrainRequest) (*wire.Empty, error) {
	if err := t.registerDataNodes(); err != nil {
		return nil, err
	}
	_, err := command(ctx, t, "Drain", func(tx *state.Tx) (*wire.Empty, error) { return empty, tx.Drain(ids.Node(r.Node), r.Drain) })
	if err != nil {
		return nil, err
	}
	return empty, t.registerDataNodes()
}

func (t *Term) rebalance(ctx context.Context, _ *wire.Empty) (*wire.Rebalanced, error) {
	return read(ctx, t, func(v state.View) (*wire.Rebalanced, error) {
		if err := t.writable(); err != nil {
			return nil, err
		}
		if err := t.keeper.Stuck(); err != nil {
			return nil, err
		}
		return &wire.Rebalanced{Moving: uint64(t.keeper.Rebalance(v))}, nil
	})
}

func (t *Term) setPolicy(ctx context.Context, r *wire.SetPolicyRequest) (*wire.Attr, error) {
	return command(ctx, t, "SetPolicy", func(tx *state.Tx) (*wire.Attr, error) {
		if err := t.writable(); err != nil {
			return nil, err
		}
		return tx.SetPolicy(r)
	})
}

func (t *Term) fsck(ctx context.Context, r *wire.FsckRequest) (*wire.FsckReply, error) {
	return read(ctx, t, func(v state.View) (*wire.FsckReply, error) {
		return v.Fsck(r, func(b *state.Block) *wire.BlockHealth {
			health := t.keeper.Assess(b)
			t.sign(ctx, health.Block, credentials.Read)
			return health
		})
	})
}

func (t *Term) takeHold(ctx context.Context, r *wire.TakeHoldRequest) (*wire.Hold, error) {
	return command(ctx, t, "TakeHold", func(tx *state.Tx) (*wire.Hold, error) { return tx.TakeHold(r) })
}

func (t *Term) settleHold(ctx context.Context, r *wire.HoldRequest) (*wire.Hold, error) {
	return command(ctx, t, "SettleHold", func(tx *state.Tx) (*wire.Hold, error) { return tx.SettleHold(r) })
}

func (t *Term) dropHold(ctx context.Context, r *wire.HoldRequest) (*wire.Empty, error) {
	return command(ctx, t, "DropHold", func(tx *state.Tx) (*wire.Empty, error) { return tx.DropHold(r) })
}
