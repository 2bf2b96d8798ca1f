package active

import (
	"cmp"
	"context"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// admin serves operators.
type admin struct {
	*parts
	upkeep *upkeep
	calls  callCounts
}

func (a *admin) report(ctx context.Context, _ *wire.Empty) (*wire.ClusterReport, error) {
	return pipeline.Read(ctx, a.pipeline, func(v state.View) (*wire.ClusterReport, error) {
		totals := v.Totals()
		report := &wire.ClusterReport{
			Inodes: totals.Inodes, Blocks: totals.Blocks, Orphans: totals.Orphans,
			DefaultPolicy: wire.NewLayout(a.policy), LeftBehind: a.LeftBehind(),
			Terms: v.Terms(), Sessions: totals.Sessions, FeatureLevel: v.Level(), Callbacks: uint64(a.callbacks.Count()),
		}
		report.CallsByMethod, report.Calls = a.calls.read()
		if report.Records = a.pipeline.Records(); report.FeatureLevel < wire.FeatureLevel {
			report.NotUpgraded = a.NotUpgraded()
		}
		layout, err := a.Blocks.Layout(a.policy)
		if err == nil {
			report.WriteLayout = wire.NewLayout(layout)
		}
		if refusal := cmp.Or(err, writable(v), a.roomToGrow()); refusal != nil {
			report.WriteRefusal, report.Full = refusal.Error(), errs.KindOf(refusal) == errs.NoSpace
		}
		a.warden.Report(report)
		// A block that was never allocated here is about to put the namespace in doubt.
		report.Counting = report.Counting || uint64(a.Blocks.HighestBlock()) > totals.LastBlock
		if !rpc.PeerOf(ctx).Volumes.Limited() { // their labels may name anything
			report.Holds = slices.DeleteFunc(v.Holds(), (*wire.Hold).GetEnded)
		}
		if totals.SafeMode {
			report.SafeMode = safeModeReason(totals)
		}
		if totals.InDoubt() {
			var complete bool
			report.Doubt, complete = a.warden.Doubt()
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

// setSafeMode returns once no client decides changes by itself any more.
func (a *admin) setSafeMode(ctx context.Context, r *wire.SafeModeRequest) (*wire.Empty, error) {
	_, err := pipeline.Command(ctx, a.pipeline, func(tx *state.Tx) (*wire.Empty, error) {
		if !r.On && !r.Discard && tx.View().Totals().InDoubt() {
			if doubt, complete := a.warden.Doubt(); !complete || doubt.Shards > 0 || len(doubt.Unheard) > 0 {
				return nil, errs.Busy.Errorf("leaving safe mode may delete data that the namespace does not know: see 'steadfs status', or add -force")
			}
		}
		tx.SetSafeMode(r.On)
		return new(wire.Empty), nil
	})
	for _, dir := range a.callbacks.Owned() {
		for err == nil && r.On && a.callbacks.Owner(dir) != 0 {
			err = a.takeBack(ctx, dir)
		}
	}
	return new(wire.Empty), err
}

func (a *admin) drain(ctx context.Context, r *wire.DrainRequest) (*wire.Empty, error) {
	if err := a.upkeep.registerDataNodes(); err != nil {
		return nil, err
	}
	_, err := pipeline.Command(ctx, a.pipeline, func(tx *state.Tx) (*wire.Empty, error) { return new(wire.Empty), tx.Drain(ids.Node(r.Node), r.Drain) })
	if err != nil {
		return nil, err
	}
	return new(wire.Empty), a.upkeep.registerDataNodes()
}

func (a *admin) rebalance(ctx context.Context, _ *wire.Empty) (*wire.Rebalanced, error) {
	return pipeline.Read(ctx, a.pipeline, func(v state.View) (*wire.Rebalanced, error) {
		if err := a.warden.Stuck(); err != nil {
			return nil, err
		}
		return &wire.Rebalanced{Moving: uint64(a.warden.Rebalance(v))}, nil
	})
}

func (a *admin) fsck(ctx context.Context, r *wire.FsckRequest) (*wire.FsckReply, error) {
	return pipeline.Read(ctx, a.pipeline, func(v state.View) (*wire.FsckReply, error) {
		return v.Fsck(r, func(b *state.Block) *wire.BlockHealth {
			health := a.warden.Assess(b)
			a.sign(ctx, health.Block, credentials.Read)
			return health
		})
	})
}

func (a *admin) getToken(ctx context.Context, r *wire.TokenRequest) (*wire.Token, error) {
	return &wire.Token{Token: a.sign(ctx, &wire.Block{Id: r.Block}, credentials.Read).Token}, nil
}
