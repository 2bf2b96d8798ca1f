package maintenance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/control"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

const askEvery = 500 * time.Millisecond

// Operator acts on one cluster.
type Operator struct {
	Env            daemon.Env
	ProbeZooKeeper overview.ZooKeeperProbe
	// Failover returns once to is the active NameNode.
	Failover func(ctx context.Context, from, to string) error
}

// look runs work on what the cluster says now.
func (o Operator) look(ctx context.Context, work func(facts) error) error {
	f := facts{config: o.Env.Config}
	var asking sync.WaitGroup
	asking.Go(func() { f.zooKeeper = overview.ZooKeeper(ctx, o.Env, o.ProbeZooKeeper) })
	f.Cluster = overview.Take(ctx, o.Env, nil)
	if asking.Wait(); ctx.Err() != nil { // every node would seem down
		return ctx.Err()
	}
	if f.Storage == nil {
		return work(f)
	}
	return control.With(ctx, o.Env, func(ctx context.Context, c *control.Conn) (err error) {
		if f.report, err = c.Report(ctx); err != nil {
			return err
		}
		// The overview goes on without this if it is slow, and an answer must not.
		listed, err := wire.GetMaintenance.Call(ctx, c, new(wire.Empty))
		if err != nil && !errors.Is(err, errs.Unsupported) {
			return err
		}
		f.MarkMaintenance(listed.GetAbsences())
		f.unreadable = func(without []string) (*wire.SpareReply, error) { return unreadable(ctx, c, without) }
		return work(f)
	})
}

func unreadable(ctx context.Context, c *control.Conn, without []string) (*wire.SpareReply, error) {
	for all := new(wire.SpareReply); ; {
		page, err := wire.Spare.Call(ctx, c, &wire.SpareRequest{Nodes: without, After: all.After})
		if err != nil {
			return nil, err
		}
		if all.After, all.Unreadable, all.Example = page.After, all.Unreadable+page.Unreadable, max(all.Example, page.Example); all.After == 0 {
			return all, nil
		}
	}
}

// Check says whether targets, each a host or a node, can be stopped. It asks again
// until they can, for as long as wait.
func (o Operator) Check(ctx context.Context, targets []string, wait time.Duration) (a Answer, err error) {
	for until := time.Now().Add(wait); ; {
		err = o.look(ctx, func(f facts) (err error) {
			a, err = f.judge(targets, false)
			return err
		})
		if err != nil || a.OK || !time.Now().Before(until) || !pace.Sleep(ctx, askEvery) {
			return a, err
		}
	}
}

// Started is what Start did.
type Started struct {
	Answer
	// From and To are set if the active has handed over.
	From, To string
	// Recorded is false if Start refused, or if the active NameNode does not know of maintenance.
	Recorded bool
}

// Start moves the active role away from targets, and holds off the rebuilding of their
// shards for a time. Unless forced, it does so only if they can be stopped.
func (o Operator) Start(ctx context.Context, targets []string, lasts time.Duration, force bool) (s Started, err error) {
	var fresh []string
	err = o.look(ctx, func(f facts) (err error) {
		if s.Answer, err = f.judge(targets, true); err != nil || !s.OK && !force {
			return err
		}
		stopping, _ := f.pick(targets) // judge has done the same
		fresh = names(slices.DeleteFunc(stopping, overview.Node.InMaintenance))
		if j := (judgement{facts: f, Answer: s.Answer}); j.stops(f.Active) && len(j.successors()) > 0 {
			s.From, s.To = f.Active, j.successors()[0].Name
		}
		return nil
	})
	if err != nil || !s.OK && !force {
		return s, err
	}
	if s.To != "" {
		if err := o.Failover(ctx, s.From, s.To); err != nil {
			return s, fmt.Errorf("%s could not hand over to %s, so maintenance has not begun: %w", s.From, s.To, err)
		}
	}
	if s.Recorded, err = o.record(ctx, s.Nodes, lasts); !s.Recorded || force {
		return s, err
	}
	// Another operator may have been told yes at the same moment. Now each sees the other.
	if s.Answer, err = o.Check(ctx, targets, 2*askEvery); err == nil && !s.OK {
		s.Recorded = false
		_, err = o.record(ctx, fresh, 0)
	}
	return s, err
}

func (o Operator) record(ctx context.Context, nodes []string, lasts time.Duration) (known bool, err error) {
	err = control.With(ctx, o.Env, func(ctx context.Context, c *control.Conn) error {
		_, err := wire.SetMaintenance.Call(ctx, c, &wire.MaintenanceRequest{Nodes: nodes, Seconds: int64(lasts.Seconds())})
		return err
	})
	if errors.Is(err, errs.Unsupported) {
		return false, nil
	}
	return err == nil, err
}

// End ends the maintenance of targets once all their daemons are well, for which it waits.
// It returns those that are not, and then changes nothing unless forced.
func (o Operator) End(ctx context.Context, targets []string, wait time.Duration, force bool) (nodes, unwell []string, err error) {
	for until := time.Now().Add(wait); ; {
		err = o.look(ctx, func(f facts) error {
			picked, err := f.pick(targets)
			nodes = names(picked)
			unwell = names(slices.DeleteFunc(picked, func(n overview.Node) bool { return n.Sound() && f.report != nil }))
			return err
		})
		if err == nil && (len(unwell) == 0 || force) {
			_, err = o.record(ctx, nodes, 0)
			return nodes, unwell, err
		}
		if err != nil || !time.Now().Before(until) || !pace.Sleep(ctx, askEvery) {
			return nodes, unwell, err
		}
	}
}
