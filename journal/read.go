package journal

import (
	"context"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/record"
)

const (
	// hedgeAfter is how long a read waits for one node before asking the next too.
	hedgeAfter = 20 * time.Millisecond
	// trimmedAfter is how long the others have to offer what one node has trimmed.
	trimmedAfter = 200 * time.Millisecond
	// tailPause lets records gather, so that a standby does not cost a call and
	// a write for every commit.
	tailPause = 40 * time.Millisecond
)

// fetched is a checked run.
type fetched struct {
	prev, end record.Position
	run       []byte
}

// Tail gives apply the committed records above after, in order and as they
// come, until ctx ends or apply fails. It fails with errs.Trimmed if the next
// record is no longer kept.
func (q *Quorum) Tail(ctx context.Context, after ids.Txid, apply func([]Record) error) error {
	return q.whileSeated(ctx, func(ctx context.Context, seated *panel) error {
		for {
			f, err := seated.fetch(ctx, after, func() record.Position { return record.Position{} })
			if err != nil {
				return err
			}
			q.witness.SawCommitted(f.end)
			if err := f.deliver(after, f.end.Txid, apply); err != nil {
				return err
			}
			if after = f.end.Txid; len(f.run) < record.RunTarget/32 {
				pace.Sleep(ctx, tailPause)
			}
		}
	})
}

// CatchUp gives apply the records above after, through Start. It fails with
// errs.Trimmed if the next record is no longer kept.
func (w *Writer) CatchUp(ctx context.Context, after ids.Txid, apply func([]Record) error) error {
	ctx, cancel := within(ctx, w.life)
	defer cancel()
	for after < w.start {
		f, err := w.quorum.fetch(ctx, after, w.anchor)
		if err != nil {
			return err
		}
		if err := f.deliver(after, w.start, apply); err != nil {
			return err
		}
		after = f.end.Txid
	}
	return nil
}

func (f *fetched) deliver(after, through ids.Txid, apply func([]Record) error) error {
	if f.prev.Txid != after {
		return errs.Trimmed.Errorf("txid %d is needed and the journal now starts at %d", after+1, f.prev.Txid+1)
	}
	var records []Record
	follows := f.prev.Epoch
	for r := range record.All(f.run) {
		if at := r.Position(); at.Txid <= through {
			records, follows = append(records, Record{at.Txid, at.Epoch, r.Data(), follows}), at.Epoch
		}
	}
	return apply(records)
}

// fetch waits for the run that follows after, or the oldest run if that one is
// trimmed. It reads from a log that holds anchor, or for a zero anchor only
// what is committed.
func (q *panel) fetch(ctx context.Context, after ids.Txid, anchor func() record.Position) (*fetched, error) {
	type result struct {
		i int
		*fetched
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result)
	ask := func(i int) {
		for {
			f := q.readFrom(ctx, q.peers[i], after, anchor())
			select {
			case results <- result{i, f}:
			case <-ctx.Done():
			}
			if f != nil || !pace.Sleep(ctx, retryEvery) {
				return
			}
		}
	}
	var (
		oldest *fetched
		giveUp <-chan time.Time
	)
	for first, asked, trimmed := int(q.preferred.Load()), 0, 0; trimmed < len(q.peers); {
		var hedge <-chan time.Time
		if asked < len(q.peers) {
			i := (first + asked) % len(q.peers)
			asking.Go(func() { ask(i) })
			asked, hedge = asked+1, time.After(hedgeAfter)
		}
		select {
		case r := <-results:
			switch {
			case r.fetched == nil:
			case r.prev.Txid == after:
				q.preferred.Store(int32(r.i))
				return r.fetched, nil
			default:
				if trimmed++; oldest == nil || r.prev.Txid < oldest.prev.Txid {
					oldest, giveUp = r.fetched, time.After(trimmedAfter)
				}
			}
		case <-hedge:
		case <-giveUp:
			return oldest, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return oldest, nil
}

// readFrom returns nil if p has nothing to give. Pings report why.
func (q *panel) readFrom(ctx context.Context, p *peer, after ids.Txid, through record.Position) *fetched {
	reply, err := protocol.Read.Call(ctx, p.link.Load().reads, &protocol.ReadRequest{
		Node: p.name, Voters: string(q.voters), Number: q.number, After: uint64(after), ThroughTxid: uint64(through.Txid), ThroughEpoch: uint64(through.Epoch),
	})
	if err != nil {
		return nil
	}
	f := &fetched{prev: protocol.At(reply.PrevTxid, reply.PrevEpoch), run: reply.Run}
	if f.end, err = record.Check(f.prev, f.run); err != nil {
		q.log.Error("records were damaged on the way from a JournalNode", "node", p.name, "error", err)
		return nil
	}
	return f
}
