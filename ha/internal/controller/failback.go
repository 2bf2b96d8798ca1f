package controller

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/ha/internal/health"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// catchUpLimit is how far behind the active a NameNode may be, and take over unasked.
const catchUpLimit = time.Second

// failBack hands the lead to the preferred NameNode, which is this one, whenever it
// has been a healthy standby for failback-delay without a break and has caught up.
func (c *Controller) failBack(ctx context.Context) {
	delay := c.env.Config.HA.FailbackDelay.Duration
	steadySince, breaks := time.Now(), c.own.Report().Breaks
	for ; ctx.Err() == nil; pace.Sleep(ctx, retryInterval) {
		own, active := c.own.Report(), c.serving()
		if own.State != health.Healthy || own.Breaks != breaks || active == nil {
			steadySince, breaks = time.Now(), own.Breaks
		}
		if time.Since(steadySince) < delay || !c.caughtUp(ctx, active) || c.own.Report().Breaks != breaks {
			continue
		}
		if c.inMaintenance(ctx, active) {
			steadySince = time.Now()
			continue
		}
		c.env.Log.Info("failing back", "from", active.Name)
		if err := c.handOver(ctx); err != nil {
			c.env.Log.Warn("cannot fail back", "error", err)
		} else if !c.env.Config.HA.RestartsBackup() {
			c.retire(ctx, active)
		}
		steadySince = time.Now()
	}
}

// serving returns another NameNode that is active and well, or nil.
func (c *Controller) serving() *nameNode {
	for _, n := range c.others() {
		if n.Report().Serving() {
			return n
		}
	}
	return nil
}

// caughtUp reports whether the NameNode soon has all that active has now.
func (c *Controller) caughtUp(ctx context.Context, active *nameNode) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUpLimit)
	defer cancel()
	goal, err := wire.Status.Call(ctx, active.conn, new(wire.Empty))
	for ; err == nil; pace.Sleep(ctx, retryInterval) {
		var own *wire.NodeStatus
		if own, err = wire.Status.Call(ctx, c.own.conn, new(wire.Empty)); err == nil && own.Txid >= goal.Txid {
			return true
		}
	}
	return false
}

func (c *Controller) retire(ctx context.Context, n *nameNode) {
	ctx, cancel := context.WithTimeout(ctx, c.env.Config.HA.HealthTimeout.Duration)
	defer cancel()
	for {
		// It may not yet have heard that it has stepped down.
		_, err := wire.Retire.Call(ctx, n.conn, new(wire.Empty))
		if err == nil {
			return
		}
		if pace.Sleep(ctx, retryInterval); ctx.Err() != nil {
			c.env.Log.Warn("cannot retire the NameNode that handed back", "namenode", n.Name, "error", err)
			return
		}
	}
}
