package journal

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/journal/internal/protocol"
)

const (
	// leastPatience is the silence after which a leader is suspected, unless a third of
	// ha.health-timeout is longer. A beat may be lost and sent again within it.
	leastPatience = 400 * time.Millisecond
	// settlingIn is how long a new leader is not suspected, so that the work of taking
	// over cannot make NameNodes depose each other for ever.
	settlingIn = time.Second
	// unsupportedPause spaces attempts on a node that does not know a method.
	unsupportedPause = 5 * time.Second
)

// Beat tells the JournalNodes that the NameNode name leads, until ctx ends. election
// says under which, or gives zero while it must not be suspected.
//
// Beats wait for no answer and no disk, so neither distance nor a slow disk spaces them out.
func (q *Quorum) Beat(ctx context.Context, name ids.Node, election func() ids.Election) {
	ctx, cancel := within(ctx, q.life)
	defer cancel()
	q.suspicion.spare(settlingIn)
	if !pace.Sleep(ctx, protocol.BeatEvery/2) { // the takeover needs the processor first
		return
	}
	next := func() *protocol.Beat {
		beat := &protocol.Beat{Leader: string(name), Holder: q.holder, PatienceMs: uint32(q.suspicion.patience().Milliseconds())}
		if ctx.Err() == nil {
			beat.Election = uint64(election())
		}
		return beat
	}
	_ = q.whileSeated(ctx, func(ctx context.Context, seated *panel) error { // it ends only with ctx
		var beating sync.WaitGroup
		for _, p := range seated.peers {
			beating.Go(func() {
				for pace.Sleep(ctx, pauseAfter(q.beatOn(ctx, p.link.Load(), next))) {
				}
			})
		}
		beating.Wait()
		return context.Cause(ctx)
	})
}

// beatOn beats over one connection. When ctx ends it sends one beat more, which shows
// a successor that this leader was alive.
func (q *Quorum) beatOn(ctx context.Context, l *link, next func() *protocol.Beat) error {
	ctx, cancel := within(ctx, l.life)
	defer cancel()
	conn, err := q.endpoint.Dial(ctx, l.control.Address(), protocol.BeatChannel)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now().Add(protocol.BeatEvery)) })()
	stream := protocol.NewStream(conn)
	for more := true; more; more = pace.Sleep(ctx, pace.Next(protocol.BeatEvery)) {
		if err := stream.Send(next()); err != nil {
			return err
		}
	}
	return stream.Send(next())
}

func pauseAfter(err error) time.Duration {
	if errors.Is(err, errs.Unsupported) {
		return unsupportedPause
	}
	return retryEvery
}
