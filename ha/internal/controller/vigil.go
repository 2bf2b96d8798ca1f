package controller

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/ha/internal/fence"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// verdictLasts is how long word of a silence may be acted on. The NameNode
	// repeats it a little more often than that, for as long as it is true.
	verdictLasts = 300 * time.Millisecond
	// unsupportedPause is for a NameNode that cannot be asked.
	unsupportedPause = 5 * time.Second
)

// vigil keeps asking the NameNode whether the JournalNodes have lost the holder of
// one grant. Its word is never used against another grant.
type vigil struct {
	holder  ids.Node
	grant   ids.Election
	verdict atomic.Int64 // the uptime.Time of the last
	cancel  context.CancelFunc
	done    chan struct{}
}

// holderIsSilent keeps a vigil over another's lock, and reports whether the lock
// may be taken although it has not lapsed.
func (c *Controller) holderIsSilent(ctx context.Context, view election.View) bool {
	if v := c.vigil; v != nil && (v.holder != view.Holder || v.grant != view.Number) {
		c.stopVigil()
	}
	holder := c.nameNode(view.Holder)
	if holder == nil || holder == c.own || len(c.env.Config.JournalNodes) == 0 || !fence.Harmless(c.env.Config) {
		return false
	}
	if c.vigil == nil {
		c.startVigil(ctx, view)
	}
	return uptime.Since(uptime.Time(c.vigil.verdict.Load())) < verdictLasts && !holder.Report().Resting
}

func (c *Controller) startVigil(ctx context.Context, view election.View) {
	ctx, cancel := context.WithCancel(ctx)
	v := &vigil{holder: view.Holder, grant: view.Number, cancel: cancel, done: make(chan struct{})}
	c.vigil = v
	go func() {
		defer close(v.done)
		for pause := time.Duration(0); pace.Sleep(ctx, pause); {
			switch silence, err := wire.AwaitSilence.Call(ctx, c.own.conn, &wire.SilenceRequest{Leader: string(v.holder), Election: uint64(v.grant)}); {
			case err == nil:
				// It may have waited in the socket while this process stood still.
				age := max(time.Since(time.Unix(0, silence.UnixNanos)), 0)
				v.verdict.Store(int64(uptime.Now().Add(-age)))
				c.poke()
				pause = releasePoll
			case errors.Is(err, errs.Unsupported):
				pause = unsupportedPause
			default:
				pause = retryInterval
			}
		}
	}()
}

func (c *Controller) stopVigil() {
	if c.vigil != nil {
		c.vigil.cancel()
		<-c.vigil.done
		c.vigil = nil
	}
}
