// Package compactor copies live bytes into new blocks: to reclaim what was
// overwritten or deleted, to erasure-code small writes, to change layouts and to
// join the pieces of fragmented files. It also moves to blocks what a dead client
// had staged in the NameNodes.
//
// It is only a client. It takes no lease, and a swap applies only where a file
// still names the bytes that were copied, so a compactor that is late, duplicated
// or killed wastes work and harms nothing.
//
// Invariants:
//  1. It converges. A copy is whole stripes of live bytes in the best layout to be
//     had, and a small block is copied only to be joined with another.
//  2. Bytes that files of one policy and one volume share are copied once, and stay shared.
//  3. It needs no free space. Where room is short it empties a block from its end,
//     in steps that fit the DataNodes' ballast.
//  4. It brings no two volumes' bytes together in one block.
package compactor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/client/internal/pool"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// closeWait is short because an abandoned session expires by itself.
const closeWait = 500 * time.Millisecond

// Run compacts, with a pause between rounds, until ctx ends.
func Run(ctx context.Context, env daemon.Env) {
	nameNodes := nameservice.Connect(env.Config, env.Network)
	defer nameNodes.Close()
	log := env.Log.With("part", "compactor")
	var separating sync.WaitGroup
	defer separating.Wait()
	separating.Go(func() { separate(ctx, env, log, nameNodes) })
	for pace.Sleep(ctx, env.Config.Storage.CompactEvery.Duration) {
		r := newRound(env, log, nameNodes)
		r.end(ctx, r.run(ctx))
	}
}

func newRound(env daemon.Env, log *slog.Logger, nameNodes rpc.Caller) *round {
	return &round{env: env, log: log, nameNodes: nameNodes, batches: map[pool.Kind]*batch{}, lone: map[pool.Kind]*source{}}
}

func (r *round) end(ctx context.Context, err error) {
	r.close(ctx)
	if err != nil && ctx.Err() == nil {
		r.log.Warn("a round stopped early; the next takes up its work", "error", err)
	}
	if r.copied > 0 {
		r.log.Info("compacted", "bytes", r.copied)
	}
}

// round is one pass over all the work.
type round struct {
	env       daemon.Env
	log       *slog.Logger
	nameNodes rpc.Caller
	// asOf is a txid from before anything was planned.
	asOf ids.Txid
	// awaited means that a reader waits, so that any copy which the NameNode takes will do.
	awaited bool
	// layouts is what a block of each kind gets now; zero if none can be written.
	layouts map[pool.Kind]ids.Layout
	batches map[pool.Kind]*batch
	// lone holds, for each kind, a small block that waits for company.
	lone map[pool.Kind]*source
	// unfinished holds the files to rewrite, and whether a part of each was left behind.
	unfinished map[uint64]bool
	copied     int64
	// writing is nil until there is something to write: an idle cluster journals nothing.
	*writing
}

type writing struct {
	sessions *session.Renewer
	session  *session.Session
	blocks   *blocks.Client
	pool     *pool.Pool
	throttle *rate.Limiter
	buffer   []byte
}

func (r *round) learn(work *wire.WorkReply) {
	r.asOf = cmp.Or(r.asOf, ids.Txid(work.Txid))
	r.layouts = map[pool.Kind]ids.Layout{}
	for i, policy := range ids.Policies {
		r.layouts[pool.Kind{Policy: policy}] = work.Layouts[i].Value()
		r.layouts[pool.Kind{Policy: policy, Reclaims: true}] = work.ReclaimLayouts[i].Value()
	}
}

// inAnyVolume is a kind as a key of round.layouts.
func inAnyVolume(kind pool.Kind) pool.Kind {
	kind.Volume = 0
	return kind
}

func (r *round) run(ctx context.Context) error {
	for request := new(wire.WorkRequest); ; {
		work, err := wire.GetWork.Call(ctx, r.nameNodes, request)
		if err != nil || len(work.Layouts) < len(ids.Policies) {
			return err
		}
		r.learn(work)
		if err := r.unstage(ctx, work.Staged, work.DefaultPolicy.Value()); err != nil {
			return err
		}
		if len(work.Files) > 0 {
			// Rewrites change what the blocks need.
			if err := r.rewrite(ctx, work.Files, work.DefaultPolicy.Value()); err != nil {
				return err
			}
			if work, err = wire.GetWork.Call(ctx, r.nameNodes, request); err != nil {
				return err
			}
		}
		if err := r.shortenAll(ctx, work.Cramped); err != nil {
			return err
		}
		// The cheapest go first: on a full cluster they make room for the rest.
		slices.SortStableFunc(work.Blocks, func(a, b *wire.BlockWork) int { return cmp.Compare(a.Live, b.Live) })
		for _, b := range work.Blocks {
			if err := r.evacuate(ctx, b); err != nil {
				return err
			}
		}
		if request.After = work.After; work.After == 0 {
			return r.flushAll(ctx)
		}
	}
}

func (r *round) startWriting(ctx context.Context) error {
	if r.writing != nil {
		return nil
	}
	sessions, err := session.Open(ctx, r.nameNodes, session.Options{Log: r.log})
	if err != nil {
		return err
	}
	storage, client := r.env.Config.Storage, blocks.NewClient(r.env.Endpoint(), r.log).RenewTokens(r.nameNodes)
	limit := rate.Inf
	if storage.RepairRate > 0 {
		limit = rate.Limit(storage.RepairRate)
	}
	r.writing = &writing{
		sessions: sessions, blocks: client, pool: pool.New(client, storage.SealIdle.Duration, r.log).Patient().AsOf(r.asOf),
		throttle: rate.NewLimiter(limit, bufferSize), buffer: make([]byte, bufferSize),
	}
	r.session, err = sessions.Current(ctx)
	return err
}

// close ends the session, which seals its blocks.
func (r *round) close(ctx context.Context) {
	if r.writing == nil {
		return
	}
	r.pool.Close()
	r.blocks.Close()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeWait)
	defer cancel()
	if err := r.sessions.Close(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		r.log.Warn("cannot end the session; it will expire", "error", err)
	}
}
