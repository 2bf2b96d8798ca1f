package ha

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/steadfs/steadfs/ha/internal/controller"
	"github.com/steadfs/steadfs/ha/internal/fence"
	"github.com/steadfs/steadfs/ha/internal/health"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// bystanderPatience is how long a transition waits to hear from the NameNodes
// that it does not change. One that it misses is still fenced by the epoch.
const bystanderPatience = 250 * time.Millisecond

// Admin inspects and moves the active role for an operator. Only Failover works
// with the election; the transitions go around it, and running ZKFCs undo them.
type Admin struct {
	env   daemon.Env
	conns map[ids.Node]*rpc.Client
}

// NewAdmin returns an Admin of env's cluster. Close it.
func NewAdmin(env daemon.Env) *Admin {
	a := &Admin{env: env, conns: map[ids.Node]*rpc.Client{}}
	for _, n := range env.Config.Members() {
		a.conns[n.Name] = env.Endpoint().Client(n.Address)
	}
	return a
}

// Close drops the connections.
func (a *Admin) Close() {
	for _, conn := range a.conns {
		conn.Close()
	}
}

// Automatic reports whether ZKFCs choose the active.
func (a *Admin) Automatic() bool { return a.env.Config.HA.Election != config.ElectionManual }

// State returns "active" or "standby".
func (a *Admin) State(ctx context.Context, name ids.Node) (string, error) {
	state, err := a.ask(ctx, name)
	if err != nil {
		return "", err
	}
	if state.Active {
		return wire.StateActive, nil
	}
	return wire.StateStandby, nil
}

// CheckHealth returns why a NameNode is unfit to be active, or nil.
func (a *Admin) CheckHealth(ctx context.Context, name ids.Node) error {
	state, err := a.ask(ctx, name)
	if err != nil {
		return err
	}
	return unfit(name, state)
}

func unfit(name ids.Node, state *wire.NameNodeState) error {
	if r := health.Judge(state, nil); r.State != health.Healthy {
		return fmt.Errorf("%s is %s: %s", name, r.State, r.Problem)
	}
	return nil
}

// TransitionToActive promotes a NameNode and fences nobody. Unless forced, it
// refuses if that one is unhealthy or another is known to be active.
func (a *Admin) TransitionToActive(ctx context.Context, name ids.Node, force bool) error {
	states, number, err := a.survey(ctx, name)
	if err != nil {
		return err
	}
	if !force {
		if err := errors.Join(a.requireNoActive(states, name), unfit(name, states[name])); err != nil {
			return err
		}
	}
	return a.promote(ctx, name, number)
}

// TransitionToStandby demotes a NameNode.
func (a *Admin) TransitionToStandby(ctx context.Context, name ids.Node) error {
	state, err := a.ask(ctx, name)
	if err != nil {
		return err
	}
	return fence.Ask(ctx, a.conns[name], ids.Election(state.Election)+1, a.env.Config.HA.FenceTimeout.Duration)
}

// FailoverOptions are for a cluster with no election.
type FailoverOptions struct {
	// ForceFence runs the fencing methods even if the old active steps down.
	ForceFence bool
	// ForceActive promotes a NameNode that is not healthy.
	ForceActive bool
}

// Failover makes to the active in place of from, and returns once it serves.
func (a *Admin) Failover(ctx context.Context, from, to ids.Node, options FailoverOptions) error {
	source, err := findNameNode(a.env.Config, from)
	if err != nil {
		return err
	}
	target, err := findNameNode(a.env.Config, to)
	switch {
	case err != nil:
		return err
	case from == to:
		return errors.New("can't failover a service to itself: name the active first and a standby second")
	case !a.Automatic():
		return a.failOverByHand(ctx, source, to, options)
	case options != FailoverOptions{}:
		return errs.Invalid.Errorf("forcefence and forceactive flags not supported with auto-failover enabled: leave them out")
	}
	ctx, cancel := context.WithTimeout(ctx, controller.PromotionLimit+time.Duration(len(a.env.Config.HA.Fencing))*a.env.Config.HA.FenceTimeout.Duration)
	defer cancel()
	conn := a.env.Endpoint().Client(target.ZKFCAddress)
	defer conn.Close()
	_, err = controller.Failover.Call(ctx, conn, &wire.Empty{})
	if err != nil {
		return fmt.Errorf("%s could not take over: %w", target.ZKFCName(), err)
	}
	return nil
}

func (a *Admin) failOverByHand(ctx context.Context, from config.NameNode, to ids.Node, options FailoverOptions) error {
	states, number, err := a.survey(ctx, to)
	if err != nil {
		return err
	}
	if states[to].Leading {
		return fmt.Errorf("can't failover to an active service: %s is already active", to)
	}
	if err := unfit(to, states[to]); err != nil && !options.ForceActive {
		return fmt.Errorf("can't failover to an unhealthy service: %w", err)
	}
	wasActive := states[from.Name].GetLeading()
	delete(states, from.Name)
	if err := a.requireNoActive(states, to); err != nil {
		return err
	}
	err = fence.Depose(ctx, a.env, fence.Target{NameNode: from, Conn: a.conns[from.Name], Force: options.ForceFence}, number)
	if err != nil {
		return err
	}
	if err = a.promote(ctx, to, number); err == nil || !wasActive {
		return err
	}
	if a.TransitionToStandby(ctx, to) == nil && a.promote(ctx, from.Name, number+2) == nil {
		return fmt.Errorf("%w; %s is active again", err, from.Name)
	}
	return fmt.Errorf("%w; %s could not take over again: run 'steadfs status'", err, from.Name)
}

func (a *Admin) requireNoActive(states map[ids.Node]*wire.NameNodeState, except ids.Node) error {
	for _, n := range a.env.Config.Members() {
		if n.Name != except && states[n.Name].GetLeading() {
			return fmt.Errorf("node %s is already active: run 'steadfs haadmin -failover %[1]s %s'", n.Name, except)
		}
	}
	return nil
}

func (a *Admin) promote(ctx context.Context, name ids.Node, number ids.Election) error {
	return controller.Promote(ctx, name, a.conns[name], number)
}

func (a *Admin) ask(ctx context.Context, name ids.Node) (*wire.NameNodeState, error) {
	n, err := findNameNode(a.env.Config, name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.env.Config.HA.HealthTimeout.Duration)
	defer cancel()
	state, err := wire.Watch.Call(ctx, a.conns[name], &wire.WatchRequest{})
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer from %s", n.Address)
	}
	if err != nil {
		return nil, errs.Unavailable.Errorf("%s is not responding (%w): check that it is running", name, err)
	}
	return state, nil
}

// survey returns the states of the NameNodes that answer, as subject must, and
// an election number that none of them has seen.
func (a *Admin) survey(ctx context.Context, subject ids.Node) (map[ids.Node]*wire.NameNodeState, ids.Election, error) {
	nodes := a.env.Config.Members()
	brief, cancel := context.WithTimeout(ctx, bystanderPatience)
	defer cancel()
	answers := make([]*wire.NameNodeState, len(nodes))
	var asking sync.WaitGroup
	for i, n := range nodes {
		if n.Name != subject {
			asking.Go(func() { answers[i], _ = a.ask(brief, n.Name) })
		}
	}
	own, err := a.ask(ctx, subject)
	asking.Wait()
	states, highest := map[ids.Node]*wire.NameNodeState{}, own.GetElection()
	for i, n := range nodes {
		states[n.Name], highest = answers[i], max(highest, answers[i].GetElection())
	}
	states[subject] = own
	return states, ids.Election(highest + 1), err
}
