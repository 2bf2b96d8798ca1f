package active

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/callbacks"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

func (p *parts) inheritCallbacks(txid ids.Txid) (*callbacks.Table, error) {
	view, err := p.Store.View()
	if err != nil {
		return nil, err
	}
	defer view.Close()
	return callbacks.New(txid, p.History, state.View{Reader: view}.Sessions(), func(id ids.Session, cache state.Cache) error {
		return p.pipeline.Background("SetCache", func(tx *state.Tx) error { return tx.SetCache(id, cache) })
	}), view.Err()
}

func (p *parts) sweepCallbacks() error {
	return p.pipeline.Peek(func(v state.View) error {
		// A session that is too new for the view has no lapsed term.
		last := v.Totals().LastSession
		return p.callbacks.Sweep(func(id ids.Session) bool {
			_, err := v.Session(id)
			return err == nil || uint64(id) > last || v.Err() != nil
		})
	})
}

func (p *parts) poll(ctx context.Context, r *wire.PollRequest) (*wire.PollReply, error) {
	s, err := pipeline.Read(ctx, p.pipeline, func(v state.View) (*state.Session, error) { return v.Session(ids.Session(r.Session)) })
	if err != nil {
		return nil, err
	}
	ctx, cancel := p.pipeline.Within(ctx)
	defer cancel()
	reply, err := p.callbacks.Poll(ctx, r)
	if err == nil {
		reply.Fence = s.Fence
	}
	return reply, err
}

func (p *parts) closeSession(ctx context.Context, r *wire.SessionRequest) (*wire.Empty, error) {
	reply, err := p.sessions.Close(ctx, r)
	if err == nil {
		p.callbacks.Leave(ids.Session(r.Call.GetSession()))
	}
	return reply, err
}

func (p *parts) evict(ctx context.Context, r *wire.EvictRequest) (*wire.Empty, error) {
	// A barred session must be ended, so this waits whether or not the caller does.
	if !pace.Sleep(p.pipeline.Life(), time.Until(p.callbacks.Bar(ids.Session(r.Session)))) {
		return nil, errCutShort
	}
	return p.sessions.Evict(ctx, r)
}

func (p *parts) getAttr(ctx context.Context, r *wire.InodeRequest) (*wire.Attr, error) {
	if r.After != 0 {
		p.pipeline.AwaitApplied(ctx, ids.Txid(r.After))
	}
	return pipeline.Read(ctx, p.pipeline, func(v state.View) (*wire.Attr, error) { return v.GetAttr(r) })
}

var errCutShort = errs.NotActive.Errorf("the call or the epoch ended while other clients' caches were awaited")

// maxRereads bounds how often a read is repeated because a change finished under it.
const maxRereads = 3

// coherently answers a call only with what no other client can still see otherwise.
func coherently[Request, Reply any](ctx context.Context, p *parts, op wire.Op[Request, Reply], call *pipeline.Call, r *Request, serve func() (*Reply, error)) (*Reply, error) {
	if op.Shows == nil && op.Effect != wire.Changes {
		return serve()
	}
	if !p.callbacks.AwaitCheckIns(ctx) {
		return nil, errCutShort
	}
	for rereads := 0; ; rereads++ {
		reply, err := serve()
		if op.Shows == nil || call.Txid == 0 {
			return reply, err
		}
		if err != nil {
			reply = nil
		}
		outdated := p.callbacks.Show(ctx, callbacks.Answer{Holder: wire.HolderOf(r), Txid: call.Txid, Sights: op.Shows(r, reply), Replayed: call.Replayed})
		if ctx.Err() != nil {
			return nil, errCutShort
		}
		if !outdated || op.Effect != wire.Reads || rereads == maxRereads {
			return reply, err
		}
	}
}
