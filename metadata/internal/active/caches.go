package active

import (
	"context"
	"errors"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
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
	v := state.View{Reader: view}
	table := callbacks.New(txid, p.History, v.Sessions(), func(notes ...state.CacheNote) error {
		return p.pipeline.Background("SetCache", func(tx *state.Tx) error { return tx.SetCache(notes) })
	})
	for dir, lease := range v.Exclusives() {
		table.OwnNew(dir, lease.Holder, ids.Txid(lease.Grant))
	}
	return table, view.Err()
}

// countDownEvery is well above what a live client needs to find a new active.
const countDownEvery = 50 * time.Millisecond

func (p *parts) countDown() {
	for more := true; more && pace.Sleep(p.pipeline.Life(), countDownEvery); {
		var err error
		if more, err = p.callbacks.CountDown(); err != nil && !errors.Is(err, errs.Overloaded) && !errors.Is(err, errs.Expired) {
			p.pipeline.End(err)
		}
	}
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
	var open bool
	s, err := pipeline.Read(ctx, p.pipeline, func(v state.View) (*state.Session, error) {
		open = writable(v) == nil
		return v.Session(ids.Session(r.Session))
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := p.pipeline.Within(ctx)
	defer cancel()
	volumes := rpc.PeerOf(ctx).Volumes
	if volumes.Limited() {
		p.callbacks.Confine(ids.Session(r.Session), volumes)
	}
	reply, err := p.callbacks.Poll(ctx, r)
	if err == nil {
		reply.Fence, reply.Writable = s.Fence, open && pipeline.CallOf(ctx).Generous
		blankOut(reply.Recalls, volumes)
	}
	return reply, err
}

// blankOut empties the recalls of other volumes' names. A holder may have callbacks in a
// directory that has left its volumes, and must still hear each number.
func blankOut(recalls []*wire.Recall, volumes credentials.Volumes) {
	for i, r := range recalls {
		if len(r.Notice.Name) > 0 && !volumes.Reach(ids.Volume(r.Notice.Volume)) {
			recalls[i] = &wire.Recall{Number: r.Number, Txid: r.Txid, Notice: new(wire.Notice)}
		}
	}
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
	if r.ByNumber {
		if err := p.takeBackFromMaker(ctx, r.Inode); err != nil {
			return nil, err
		}
	}
	return pipeline.Read(ctx, p.pipeline, func(v state.View) (*wire.Attr, error) { return v.GetAttr(r) })
}

func (p *parts) locate(ctx context.Context, r *wire.LocateRequest) (*wire.Located, error) {
	return pipeline.Read(ctx, p.pipeline, func(v state.View) (*wire.Located, error) { return v.Locate(rpc.PeerOf(ctx).Identity, r) })
}

// takeBackFromMaker takes back the directories of the session that was given an inode's number.
func (p *parts) takeBackFromMaker(ctx context.Context, inode uint64) (err error) {
	for _, dir := range p.callbacks.Owned() {
		owner, made := p.callbacks.Owner(dir), false
		err = p.pipeline.Peek(func(v state.View) error {
			made = v.WasGiven(owner, inode) && v.Reaches(rpc.PeerOf(ctx).Volumes, uint64(dir))
			return nil
		})
		for err == nil && made && p.callbacks.Owner(dir) == owner {
			err = p.takeBack(ctx, dir)
		}
		if err != nil {
			break
		}
	}
	return err
}

var errCutShort = errs.NotActive.Errorf("the call or the epoch ended while other clients' caches were awaited")

// maxRereads bounds how often a read is repeated because a change finished under it.
const maxRereads = 3

// takeBack returns once a directory may be tried again.
func (p *parts) takeBack(ctx context.Context, dir ids.Inode) error {
	p.pipeline.AwaitApplied(ctx, p.callbacks.Contest(dir))
	free, err := p.sessions.TakeBack(ctx, dir)
	if free != 0 {
		p.callbacks.Released(dir, free)
	}
	if ctx.Err() != nil {
		return errCutShort
	}
	return err
}

// passOver lets reads go on past a directory's silent owner, if all that they can miss is new
// files that it has neither closed nor synced. Changes still wait, as one of those may be a lock file.
func (p *parts) passOver(dir ids.Inode) (passed bool) {
	owner := p.callbacks.Owner(dir)
	_ = p.pipeline.Peek(func(v state.View) error { // the next try will meet the same failure
		s, err := v.Session(owner)
		passed = err == nil && !s.Info.GetWriteBehind() && p.callbacks.OpenToReaders(dir, owner)
		return nil
	})
	return passed
}

// coherently answers a call only with what no other client can still see otherwise, and
// with all that any other has done.
func coherently[Request, Reply any](ctx context.Context, p *parts, op wire.Op[Request, Reply], call *pipeline.Call, r *Request, serve func() (*Reply, error)) (*Reply, error) {
	if op.Shows == nil && op.Effect != wire.Changes && op.Descriptor != wire.Batch.Descriptor {
		return serve()
	}
	if !p.callbacks.AwaitCheckIns(ctx) {
		return nil, errCutShort
	}
	for rereads, waited := 0, time.Duration(0); ; rereads++ {
		call.Txid, call.Replayed = 0, false
		reply, err := serve()
		if errors.Is(err, state.ErrFreeing) && p.pipeline.Sleep(ctx, quotaPoll, nil) {
			waited += quotaPoll
			call.Impatient = waited >= quotaPatience
			continue
		}
		exclusive, again := errors.AsType[state.ExclusiveError](err)
		if !again && op.Shows != nil && call.Txid != 0 {
			if err != nil {
				reply = nil
			}
			answer := callbacks.Answer{Holder: wire.HolderOf(r), Txid: call.Txid, Sights: op.Shows(r, reply), Replayed: call.Replayed, Read: op.Effect == wire.Reads}
			again, exclusive.Dir = p.callbacks.Show(ctx, answer)
			again = again && answer.Read && rereads < maxRereads
		}
		switch {
		case ctx.Err() != nil:
			return nil, errCutShort
		case exclusive.Dir != 0 && op.Effect == wire.Reads && p.passOver(exclusive.Dir):
		case exclusive.Dir != 0:
			if err := p.takeBack(ctx, exclusive.Dir); err != nil {
				return nil, err
			}
		case !again:
			return reply, err
		}
	}
}
