package compactor

import (
	"context"
	"log/slog"
	"time"

	"github.com/steadfs/steadfs/client/internal/pool"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// refusedPause spaces out the calls that a NameNode of an earlier release refuses.
const refusedPause = 10 * time.Second

// separate copies a volume's bytes out of blocks that others share, when a client that is limited
// to it wants to read them. That client waits, so this runs beside the rounds.
func separate(ctx context.Context, env daemon.Env, log *slog.Logger, nameNodes rpc.Caller) {
	for request := new(wire.WantedRequest); ctx.Err() == nil; {
		reply, err := wire.AwaitWanted.Call(ctx, nameNodes, request)
		if request.Tried = reply.GetWanted(); err != nil {
			pace.Sleep(ctx, refusedPause)
		} else if len(reply.Wanted) > 0 {
			r := newRound(env, log, nameNodes)
			r.awaited = true
			r.learn(reply.Work)
			r.end(ctx, r.separate(ctx, reply.Wanted))
		}
	}
}

func (r *round) separate(ctx context.Context, wanted []*wire.Wanted) error {
	for _, w := range wanted {
		page, err := wire.References.Call(ctx, r.nameNodes, &wire.ReferencesRequest{Block: w.Block, History: true})
		if err != nil {
			return err
		}
		if page.Block == nil { // nothing is left in it
			continue
		}
		live, err := r.liveIn(ctx, page.Block)
		for _, policy := range ids.Policies {
			if kind := (pool.Kind{Policy: policy, Volume: ids.Volume(w.Volume)}); err == nil && live[kind] != nil {
				err = r.plan(ctx, kind, live[kind])
			}
		}
		if err != nil {
			return err
		}
	}
	return r.flushAll(ctx)
}
