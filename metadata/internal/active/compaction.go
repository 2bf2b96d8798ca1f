package active

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

const (
	// workScan bounds the blocks that one GetWork looks at, and workPage those it returns.
	workScan = 16 << 10
	workPage = 256
	// smallBlock is the size under which blocks are worth joining.
	smallBlock = 4 << 20
)

func (t *Term) getWork(ctx context.Context, r *wire.WorkRequest) (*wire.WorkReply, error) {
	return read(ctx, t, func(v state.View) (*wire.WorkReply, error) {
		reply := new(wire.WorkReply)
		achievable := map[ids.Layout]ids.Layout{}
		for _, policy := range ids.Policies {
			layout, err := t.Blocks.Layout(policy)
			if err != nil || !t.keeper.Steady() {
				return new(wire.WorkReply), nil
			}
			achievable[policy] = layout
			reply.Layouts = append(reply.Layouts, wire.NewLayout(layout))
		}
		if r.After == 0 {
			reply.Files = t.settledRewrites(v)
		}
		scanned := 0
		for b := range v.Blocks(ids.Block(r.After)) {
			if worth, onlySmall := t.worthCopying(b, achievable[b.Policy.Value()]); worth {
				reply.Blocks = append(reply.Blocks, &wire.BlockWork{Block: t.keeper.Locate(b), Live: b.Live, Policy: b.Policy, OnlySmall: onlySmall})
			}
			if scanned++; scanned == workScan || len(reply.Blocks) == workPage {
				reply.After = b.Id
				break
			}
		}
		return reply, nil
	})
}

// settledRewrites leaves out files that are still being written.
func (t *Term) settledRewrites(v state.View) (files []*wire.Grant) {
	for n, asked := range v.Rewrites() {
		changed := time.Unix(n.Attr.Ctime.GetSeconds(), int64(n.Attr.Ctime.GetNanos()))
		if time.Since(changed).Abs() >= t.Config.Storage.CompactEvery.Duration {
			if files = append(files, &wire.Grant{Inode: n.Attr.Inode, Grant: uint64(asked)}); len(files) == wire.MaxBatch {
				break
			}
		}
	}
	return files
}

// worthCopying says whether a copy in the achievable layout would be better than b.
func (t *Term) worthCopying(b *state.Block, achievable ids.Layout) (worth, onlySmall bool) {
	layout := b.Layout.Value()
	if !b.Sealed() || t.keeper.Tolerance(b) < 0 {
		return false, false
	}
	if achievable.Parity > layout.Parity || t.keeper.Stranded(b, achievable) {
		return true, false
	}
	if achievable.Parity < layout.Parity {
		return false, false
	}
	wasteful := b.Length-b.Live >= max(layout.StripeSize(), b.Length/4)
	narrow := achievable.Data > layout.Data
	if wasteful || (narrow && b.Live >= achievable.StripeSize()) {
		return true, false
	}
	return narrow || b.Length < smallBlock, true
}

func (t *Term) references(ctx context.Context, r *wire.ReferencesRequest) (*wire.ReferencesReply, error) {
	return read(ctx, t, func(v state.View) (*wire.ReferencesReply, error) { return v.References(r, t.policy) })
}

func (t *Term) swap(tx *state.Tx, r *wire.SwapRequest) (*wire.SwapReply, error) {
	if err := t.writable(); err != nil {
		return nil, err
	}
	return tx.Swap(r, t.keeper.Tolerance)
}
