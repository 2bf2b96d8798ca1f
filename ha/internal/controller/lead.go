package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/ha/internal/fence"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// PromotionLimit is how long a healthy NameNode may take to serve before
	// another gets its turn.
	PromotionLimit = time.Minute
	// patrolInterval is how often the holder looks for another NameNode that leads.
	patrolInterval = 500 * time.Millisecond
)

// lead makes the NameNode active under a grant and returns when it no longer
// is. An error means that others should get their turn.
func (c *Controller) lead(ctx context.Context, view election.View, lost ids.Node, t *task) error {
	err := c.takeOver(ctx, view, lost)
	switch {
	case err == nil:
		c.env.Log.Info("the NameNode is active", "election", view.Number)
		t.promoted.Store(true)
		c.poke()
		c.patrol(ctx, view.Number)
		t.promoted.Store(false)
	case !errors.Is(err, errs.Fenced) && !errors.Is(err, errs.Busy):
		return err
	}
	// The grant is outdated. Let the monitors catch up before the next.
	pace.Sleep(ctx, retryInterval)
	if errors.Is(err, errs.Fenced) && c.obeyed() <= view.Number {
		return err // no number explains it: the NameNode gave up
	}
	return nil
}

func (c *Controller) takeOver(ctx context.Context, view election.View, lost ids.Node) error {
	if err := c.fenceOthers(ctx, view, lost); err != nil {
		return err
	}
	marked := view.State
	marked.Breadcrumb = c.own.Name
	if _, err := c.election.Swap(ctx, view, marked); err != nil {
		return err
	}
	return Promote(ctx, c.own.Name, c.own.conn, view.Number)
}

// Promote makes a NameNode active under number, and returns once it serves.
func Promote(ctx context.Context, name ids.Node, conn rpc.Caller, number ids.Election) error {
	ctx, cancel := context.WithTimeout(ctx, PromotionLimit)
	defer cancel()
	if _, err := wire.Transition.Call(ctx, conn, &wire.TransitionRequest{Active: true, Election: uint64(number)}); err != nil {
		return fmt.Errorf("%s did not become active (%w): see its log", name, err)
	}
	return nil
}

// fenceOthers also covers a NameNode that leads with no breadcrumb, as one does
// after a format, a manual transition or a change of election.
func (c *Controller) fenceOthers(ctx context.Context, view election.View, lost ids.Node) error {
	if view.Breadcrumb != "" && c.nameNode(view.Breadcrumb) == nil {
		if err := fence.Retired(c.env.Config, view.Breadcrumb); err != nil {
			return err
		}
	}
	for _, n := range c.others() {
		if r := n.Report(); n.Name == view.Breadcrumb || r.Answer.GetLeading() {
			if err := fence.Depose(ctx, c.env, fence.Target{NameNode: n.NameNode, Conn: n.conn, Silent: r.Silent, Lost: n.Name == lost}, view.Number); err != nil {
				return err
			}
		}
	}
	return nil
}

// patrol returns when the NameNode stops leading, or another turns out to know
// a higher number. Meanwhile it demotes any other that leads, whose ZKFC may be gone.
func (c *Controller) patrol(ctx context.Context, number ids.Election) {
	var version uint64
	for {
		state, err := wire.Watch.Call(ctx, c.own.conn, &wire.WatchRequest{Version: version, HoldMs: uint32(patrolInterval.Milliseconds())})
		if err != nil || !state.Leading || c.obeyed() > number {
			return
		}
		version = state.Version
		for _, n := range c.others() {
			if n.Report().Answer.GetLeading() {
				_ = fence.Ask(ctx, n.conn, number, retryInterval) // asked again next time
			}
		}
	}
}

// obeyed is the highest number that any NameNode is known to have obeyed.
func (c *Controller) obeyed() (number ids.Election) {
	for _, n := range c.nameNodes.All() {
		number = max(number, n.Report().Election)
	}
	return number
}

func (c *Controller) others() (others []*nameNode) {
	for _, n := range c.nameNodes.All() {
		if n.Name != c.own.Name {
			others = append(others, n)
		}
	}
	return others
}
