package compactor

import (
	"context"
	"errors"
	"log/slog"
	"time"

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
		}
		for _, w := range request.Tried { // each has its own round, so that one's failure is not another's
			r := newRound(env, log, nameNodes)
			r.awaited = true
			r.learn(reply.Work)
			r.end(ctx, r.separate(ctx, w))
		}
	}
}

func (r *round) separate(ctx context.Context, w *wire.Wanted) error {
	page, err := wire.References.Call(ctx, r.nameNodes, &wire.ReferencesRequest{Block: w.Block, History: true})
	if page.GetBlock() == nil { // or else something is left in it
		return err
	}
	live, err := r.liveIn(ctx, page.Block)
	for _, kind := range inOrder(live) {
		if err == nil && kind.Volume == ids.Volume(w.Volume) {
			err = r.plan(ctx, kind, live[kind])
		}
	}
	return errors.Join(err, r.flushAll(ctx))
}
