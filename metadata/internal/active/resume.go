package active

import (
	"context"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/callbacks"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

func (p *parts) resume(ctx context.Context, r *wire.ResumeRequest) (*wire.ResumeReply, error) {
	reply, err := pipeline.Command(ctx, p.pipeline, func(tx *state.Tx) (*wire.ResumeReply, error) { return tx.Resume(r) })
	if err != nil {
		return nil, err
	}
	// Like any answer that is given again, these wait until no other client sees the old values.
	if len(reply.Succeeded) > 0 && p.callbacks.AwaitCheckIns(ctx) {
		p.callbacks.Show(ctx, callbacks.Answer{Replayed: true})
	}
	if reply.Holder = uint64(p.callbacks.HolderOf(ids.Session(r.Session))); ctx.Err() != nil {
		return nil, errCutShort
	}
	return reply, nil
}
