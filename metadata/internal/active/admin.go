package active

import (
	"context"

	"github.com/steadfs/steadfs/internal/credentials"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/wire"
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
		if layout, err := t.Blocks.Layout(t.policy); err == nil {
			report.WriteLayout = wire.NewLayout(layout)
		}
		t.keeper.Report(report)
		if totals.SafeMode {
			report.SafeMode = "on until 'steadfs admin safemode leave'"
		}
		return report, nil
	})
}

func (t *Term) setSafeMode(ctx context.Context, r *wire.SafeModeRequest) (*wire.Empty, error) {
	return command(ctx, t, "SetSafeMode", func(tx *state.Tx) (*wire.Empty, error) {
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
