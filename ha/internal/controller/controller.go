// Package controller decides when a ZKFC's NameNode leads.
//
// One goroutine compares the election's state with the NameNodes' health, and
// acts, whenever either changes. Slow work (fencing, a promotion, a demotion)
// runs as its one task, which it cancels when the reason for it is gone.
//
// Invariants:
//   - A NameNode is promoted only under a fresh grant, numbered above all that
//     the election and the NameNodes are known to have seen.
//   - Before that, the NameNode in the breadcrumb is fenced and the breadcrumb replaced.
//   - It is demoted only when another candidate holds the lock: ill health
//     gives up the lock alone, and an election out of reach changes nothing.
//   - Another's lock is taken before it lapses only for a handover, or on fresh word
//     that the JournalNodes have lost the holder of that very grant. The latter never
//     leads to a method of fencing that can kill.
package controller

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/ha/internal/fence"
	"github.com/steadfs/steadfs/ha/internal/health"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

const (
	// retryInterval spaces out repeats of something that has just failed.
	retryInterval = 100 * time.Millisecond
	// releasePoll is how often to look at a lock that is about to be given up, as
	// the file election is slow to tell.
	releasePoll = 10 * time.Millisecond
	// sitOut leaves the lock to others after a failed takeover.
	sitOut = time.Second
	// startupGrace is how long a handover waits for the NameNode to be healthy.
	startupGrace = time.Second
	// headStart is how long a free lock is left to the preferred NameNode, if that is healthy.
	headStart = 250 * time.Millisecond
)

// Controller is the mind of one ZKFC.
type Controller struct {
	env       daemon.Env
	election  election.Election
	nameNodes *config.Tracker[*nameNode]
	own       *nameNode
	wake      chan struct{}
	handovers chan chan error
	problem   atomic.Pointer[string] // why the NameNode cannot be promoted

	// The rest belongs to Run's goroutine.
	task      *task
	vigil     *vigil
	highest   ids.Election // the highest number seen in the election
	handover  chan error   // the operator's request that this NameNode take over
	mayOust   bool         // the handover has yet to take the lock; once only, so that two cannot duel
	failure   error        // why the last takeover failed, until any succeeds
	hasStood  bool
	outUntil  time.Time
	freeSince time.Time // since when the lock has been left to a serving NameNode
}

type nameNode struct {
	config.NameNode
	*health.Monitor
	conn *rpc.Client
}

// New returns the controller of the NameNode env.Name.
func New(env daemon.Env, e election.Election) *Controller {
	c := &Controller{env: env, election: e, wake: make(chan struct{}, 1), handovers: make(chan chan error)}
	c.nameNodes = config.Track(env.Config, func(n config.NameNode) *nameNode {
		conn := env.Endpoint().Client(n.Address)
		watched := &nameNode{n, health.NewMonitor(conn, env.Config.HA.HealthTimeout.Duration), conn}
		if watched.OftenVacant = n.Host != "" && n.Name != env.Name; n.Name == env.Name && c.own == nil {
			c.own = watched
		}
		return watched
	})
	c.problem.Store(new("it is starting"))
	return c
}

// nameNode is nil for a name that is no member's.
func (c *Controller) nameNode(name ids.Node) *nameNode {
	for _, n := range c.nameNodes.All() {
		if n.Name == name {
			return n
		}
	}
	return nil
}

// handOver moves the lock here from whoever has it, and returns once the
// NameNode serves.
func (c *Controller) handOver(ctx context.Context) error {
	// A NameNode that has only just started gets a moment to be seen healthy.
	for start := time.Now(); c.own.Report().State != health.Healthy && time.Since(start) < startupGrace && ctx.Err() == nil; {
		pace.Sleep(ctx, retryInterval)
	}
	result := make(chan error, 1)
	select {
	case c.handovers <- result:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Run works until ctx ends. It then gives up the lock and demotes nobody.
func (c *Controller) Run(ctx context.Context) {
	var monitors sync.WaitGroup
	if c.own == nil { // it was removed as this process started
		return
	}
	monitors.Go(func() { c.nameNodes.Run(ctx, c.monitor) })
	if ha := c.env.Config.HA; ha.FailsBack() && ha.Preferred == c.own.Name {
		monitors.Go(func() { c.failBack(ctx) })
	}
	defer monitors.Wait()
	defer c.leave(context.WithoutCancel(ctx))
	for ctx.Err() == nil {
		var again <-chan time.Time
		if wait := c.step(ctx); wait > 0 {
			again = time.After(wait)
		}
		select {
		case <-again:
		case <-c.wake:
		case <-c.election.Changed():
		case result := <-c.handovers:
			if c.handover != nil {
				result <- errs.Busy.Errorf("a failover to %s is already under way", c.own.Name)
			} else {
				c.handover, c.mayOust, c.failure, c.outUntil = result, true, nil, time.Time{}
			}
		case <-ctx.Done():
		}
	}
}

func (c *Controller) monitor(ctx context.Context, n *nameNode) {
	defer n.conn.Close()
	var last health.State
	if n.OftenVacant {
		last = health.NotResponding
	}
	n.Run(ctx, func(r health.Report) {
		c.poke()
		if r.State != last {
			last = r.State
			c.env.Log.Info("health changed", "namenode", n.Name, "state", r.State, "problem", r.Problem)
		}
	})
}

func (c *Controller) poke() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Controller) leave(ctx context.Context) {
	c.stopTask()
	c.stopVigil()
	ctx, cancel := context.WithTimeout(ctx, retryInterval)
	defer cancel()
	if view, err := c.election.Look(ctx); err == nil && view.Mine {
		_ = c.release(ctx, view, health.Report{}) // else it lapses
	}
}

// step acts once, and returns how long to wait at most; zero is for a change.
func (c *Controller) step(ctx context.Context) time.Duration {
	c.reap()
	wait, err := c.reconcile(ctx)
	if errors.Is(err, errs.Busy) {
		c.poke() // another candidate moved first
		return 0
	}
	if err != nil {
		// The lock may be gone, so fence nobody. A promotion already sent goes on.
		c.stopTask()
		wait = retryInterval
	} else if own := c.own.Report(); own.State != health.Healthy {
		err = fmt.Errorf("%s is %s: %s", c.own.Name, own.State, own.Problem)
	} else {
		err = c.failure
	}
	if err != nil || c.task.serving() {
		c.endHandover(err)
	}
	c.publish(err)
	return wait
}

func (c *Controller) endHandover(err error) {
	if c.handover != nil {
		c.handover <- err
		c.handover, c.mayOust = nil, false
	}
}

func (c *Controller) publish(err error) {
	var problem string
	if err != nil {
		problem = err.Error()
	}
	switch changed := *c.problem.Swap(&problem) != problem; {
	case err == nil:
		c.hasStood = true
	case changed && c.hasStood:
		c.env.Log.Warn("not standing for election", "problem", problem)
	case changed: // as at any start, since daemons start in no order
		c.env.Log.Info("not yet standing for election", "problem", problem)
	}
}

func (c *Controller) reconcile(ctx context.Context) (time.Duration, error) {
	view, err := c.election.Look(ctx)
	if err != nil {
		return 0, err
	}
	c.highest = max(c.highest, view.Number)
	own := c.own.Report()
	rest := time.Until(c.outUntil)
	fit := own.State == health.Healthy && rest <= 0
	if c.task.leads() && (!fit || !view.Mine || view.Number != c.task.grant) {
		c.stopTask()
	}
	freeSince := c.freeSince
	c.freeSince = time.Time{}
	silent := c.holderIsSilent(ctx, view)
	switch {
	case c.task.leads():
	case fit && (view.Holder == c.own.Name || c.mayOust):
		err = c.take(ctx, view, "")
	case fit && silent:
		c.env.Log.Warn("the JournalNodes no longer hear the lock's holder", "namenode", view.Holder, "election", view.Number)
		err = c.take(ctx, view, view.Holder)
	case view.Holder == c.own.Name:
		if !own.Pending() && !own.Resting {
			err = c.release(ctx, view, own)
		}
	case view.Holder != "":
		if fit {
			c.endHandover(errs.Busy.Errorf("%s took the lock meanwhile: is another failover under way?", view.Holder))
		}
		c.follow(ctx, view, own)
		if holder := c.nameNode(view.Holder); fit && holder != nil && holder.Report().State != health.Healthy {
			return releasePoll, nil
		}
	case c.awaits(view.Breadcrumb):
	case fit:
		if grace := c.grace(own, freeSince); grace > 0 {
			return grace, nil
		}
		err = c.take(ctx, view, "")
	}
	return rest, err
}

// grace is how much longer a free lock is left for the ZKFC of a NameNode that
// is serving well, so that its restart, or ZooKeeper's, causes no failover; or
// else for that of the preferred NameNode.
func (c *Controller) grace(own health.Report, since time.Time) time.Duration {
	if since.IsZero() {
		since = time.Now()
	}
	for _, n := range c.nameNodes.All() {
		if n.Report().Serving() && !own.Serving() {
			c.freeSince = since
			return c.env.Config.HA.SessionTimeout.Duration/2 - time.Since(since)
		}
	}
	if n := c.nameNode(c.env.Config.HA.Preferred); n != nil && n != c.own && n.Report().State == health.Healthy && !own.Serving() {
		c.freeSince = since
		return headStart - time.Since(since)
	}
	return 0
}

// awaits reports whether the lead is being kept for the NameNode that last had it.
func (c *Controller) awaits(last ids.Node) bool {
	n := c.nameNode(last)
	return n != nil && n != c.own && n.Report().Resting
}

// take gets the lock, and starts to lead. lost names a NameNode that the JournalNodes no longer hear.
func (c *Controller) take(ctx context.Context, view election.View, lost ids.Node) error {
	c.stopTask()
	number := max(c.highest, c.obeyed()) + 1
	view, err := c.election.Swap(ctx, view, election.State{Holder: c.own.Name, Number: number, Breadcrumb: view.Breadcrumb})
	if err != nil {
		return err
	}
	c.highest, c.mayOust = view.Number, false
	c.env.Log.Info("took the lock", "election", view.Number, "breadcrumb", view.Breadcrumb)
	c.startTask(ctx, view.Number, func(ctx context.Context, t *task) error { return c.lead(ctx, view, lost, t) })
	return nil
}

// release removes the breadcrumb too if the NameNode has cleanly stepped down:
// it says so, and no promotion can still be on its way.
func (c *Controller) release(ctx context.Context, view election.View, own health.Report) error {
	to := election.State{Number: view.Number, Breadcrumb: view.Breadcrumb}
	if a := own.Answer; to.Breadcrumb == c.own.Name && a != nil && !a.Leading && !a.Active && ids.Election(a.Election) >= view.Number {
		to.Breadcrumb = ""
	}
	_, err := c.election.Swap(ctx, view, to)
	if err == nil {
		c.env.Log.Info("gave up the lock", "election", view.Number, "breadcrumb", to.Breadcrumb)
	}
	return err
}

// follow keeps the NameNode standby. Even a standby is told the new number, so
// that it refuses a promotion that is still on its way.
func (c *Controller) follow(ctx context.Context, view election.View, own health.Report) {
	if holder := c.nameNode(view.Holder); holder != nil && holder.Report().Serving() {
		c.failure = nil
	}
	if c.task != nil || own.Answer == nil || !own.Answer.Leading && ids.Election(own.Answer.Election) >= view.Number {
		return
	}
	number := max(view.Number, own.Election)
	c.highest = max(c.highest, number)
	c.startTask(ctx, 0, func(ctx context.Context, _ *task) error {
		if err := fence.Ask(ctx, c.own.conn, number, c.env.Config.HA.HealthTimeout.Duration); err != nil && ctx.Err() == nil {
			c.env.Log.Warn("cannot make the NameNode standby", "election", number, "error", err)
		}
		pace.Sleep(ctx, retryInterval)
		return nil
	})
}
