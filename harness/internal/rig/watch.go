package rig

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/harness/internal/report"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// WatchFailovers reports who is active in a cluster, for the rest of the run,
// and checks that no epoch has two actives. T.Cluster calls it.
func (t *T) WatchFailovers(cfg *config.Config) {
	var last report.Term // guarded by t.note
	observe := func(name string, epoch uint64) {
		var news, shared bool
		t.note(func(r *report.Result) {
			if news, shared = epoch > last.Epoch, epoch == last.Epoch && name != last.Name; !news {
				return
			}
			if last.Name != "" && last.Name != name {
				r.Failovers++
			}
			last = report.Term{Name: name, Epoch: epoch, At: t.seconds()}
			r.Timeline.Terms = append(r.Timeline.Terms, last)
		})
		if news {
			t.Step("%s is active, in epoch %d", name, epoch)
		}
		t.Expect("one-active-per-epoch", !shared, "two NameNodes were active in epoch %d", epoch)
	}
	watch := func(ctx context.Context, n config.NameNode) {
		redial := 20 * time.Millisecond
		if n.Host != "" {
			redial *= 10
		}
		conn := cfg.Endpoint(rpc.TCP{}).Client(n.Address)
		defer conn.Close()
		for version := uint64(0); ctx.Err() == nil; {
			state, err := wire.Watch.Call(ctx, conn, &wire.WatchRequest{Version: version, HoldMs: 10_000})
			if version = state.GetVersion(); err != nil {
				pace.Sleep(ctx, redial)
			} else if state.Active {
				observe(string(n.Name), state.Epoch)
			}
		}
	}
	t.Go(func() { config.Track(cfg, func(n config.NameNode) config.NameNode { return n }).Run(t.ctx, watch) })
}
