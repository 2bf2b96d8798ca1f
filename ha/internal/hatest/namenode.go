// Package hatest holds what the tests of ha share: a NameNode that only takes
// orders, and an election in memory.
package hatest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Config returns a cluster of the NameNodes nn1, nn2 and so on, each on a
// simulated host of that name.
func Config(nameNodes int) *config.Config {
	cfg := config.Default()
	cfg.Cluster, cfg.HA.LockDir = "test", "/election"
	cfg.JournalNodes = make([]config.JournalNode, 3) // only NameNodes would call them
	for i := range nameNodes {
		name := fmt.Sprintf("nn%d", i+1)
		cfg.NameNodes = append(cfg.NameNodes, config.NameNode{Name: ids.Node(name), Address: name + ":1", ZKFCAddress: name + ":2"})
	}
	return cfg
}

// Go runs a daemon until stop is called or the test ends.
func Go(t testing.TB, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// NameNode obeys the calls that ha makes. It has no journal, so nothing but a
// transition demotes it.
type NameNode struct {
	// Kill ends it and its connections.
	Kill func()
	// Txid is what it says that it has applied.
	Txid atomic.Uint64
	// Retired is set once it has agreed to be.
	Retired atomic.Bool

	mu        sync.Mutex
	changed   chan struct{}
	state     *wire.NameNodeState
	demotedAt uint64
	frozen    bool
	refusal   error
	silence   *wire.SilenceRequest
	// verdictAge is how long word of a silence seems to have been on its way.
	verdictAge time.Duration
}

// StartNameNode starts env.Name as a healthy standby.
func StartNameNode(t testing.TB, env daemon.Env) *NameNode {
	t.Helper()
	n := &NameNode{changed: make(chan struct{}), state: &wire.NameNodeState{Version: uint64(time.Now().UnixNano()), Incarnation: rand.Uint64()}}
	server := env.Endpoint().Server(env.Log)
	wire.Watch.Handle(server, n.watch)
	wire.Transition.Handle(server, n.transition)
	wire.AwaitSilence.Handle(server, n.awaitSilence)
	wire.Status.Handle(server, n.status)
	wire.Retire.Handle(server, n.retire)
	for _, entry := range env.Config.Members() {
		if entry.Name == env.Name {
			listener, err := env.Network.Listen(entry.Address)
			if err != nil {
				t.Fatal(err)
			}
			n.Kill = Go(t, func(ctx context.Context) { server.Serve(ctx, listener) })
		}
	}
	return n
}

// State returns a copy of its state.
func (n *NameNode) State() *wire.NameNodeState {
	n.mu.Lock()
	defer n.mu.Unlock()
	return proto.CloneOf(n.state)
}

// Change edits its state.
func (n *NameNode) Change(edit func(*wire.NameNodeState)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	edit(n.state)
	n.state.Version++
	close(n.changed)
	n.changed = make(chan struct{})
}

// SetProblem makes it unhealthy, or healthy for "".
func (n *NameNode) SetProblem(problem string) {
	n.Change(func(s *wire.NameNodeState) { s.Problem = problem })
}

// SetFrozen holds back every answer, or stops doing so.
func (n *NameNode) SetFrozen(frozen bool) { n.Change(func(*wire.NameNodeState) { n.frozen = frozen }) }

// RefusePromotion fails promotions with err, until it is nil.
func (n *NameNode) RefusePromotion(err error) {
	n.Change(func(*wire.NameNodeState) { n.refusal = err })
}

// Suspect has it say that the JournalNodes have lost a leader, or with "" nobody.
func (n *NameNode) Suspect(leader ids.Node, election ids.Election) {
	n.Change(func(*wire.NameNodeState) {
		n.silence = &wire.SilenceRequest{Leader: string(leader), Election: uint64(election)}
	})
}

// AgeVerdicts makes word of a silence as old as if the ZKFC had stood still before reading it.
func (n *NameNode) AgeVerdicts(age time.Duration) {
	n.Change(func(*wire.NameNodeState) { n.verdictAge = age })
}

func (n *NameNode) awaitSilence(ctx context.Context, r *wire.SilenceRequest) (*wire.Silence, error) {
	var age time.Duration
	err := n.await(ctx, func() bool {
		age = n.verdictAge
		return proto.Equal(n.silence, r)
	})
	return &wire.Silence{UnixNanos: time.Now().Add(-age).UnixNano()}, err
}

// await returns once the NameNode is not frozen and ready holds.
func (n *NameNode) await(ctx context.Context, ready func() bool) error {
	for {
		n.mu.Lock()
		ok, changed := !n.frozen && ready(), n.changed
		n.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func always() bool { return true }

func (n *NameNode) watch(ctx context.Context, r *wire.WatchRequest) (*wire.NameNodeState, error) {
	hold, cancel := context.WithTimeout(ctx, pace.Within(time.Duration(r.HoldMs)*time.Millisecond))
	defer cancel()
	_ = n.await(hold, func() bool { return n.state.Version != r.Version })
	err := n.await(ctx, always)
	return n.State(), err
}

func (n *NameNode) transition(ctx context.Context, r *wire.TransitionRequest) (*wire.NameNodeState, error) {
	err := n.await(ctx, always)
	if err != nil {
		return nil, err
	}
	n.Change(func(s *wire.NameNodeState) {
		switch {
		case r.Election < s.Election || r.Active && r.Election == n.demotedAt:
			err = errs.Fenced.Errorf("election %d is over", r.Election)
		case !r.Active:
			s.Election, s.Leading, s.Active, n.demotedAt = r.Election, false, false, r.Election
		case n.refusal != nil:
			err = n.refusal
		case s.Active:
			s.Election = r.Election
		default:
			s.Election, s.Leading, s.Active, s.Epoch = r.Election, true, true, r.Election
		}
	})
	return n.State(), err
}

func (n *NameNode) status(ctx context.Context, _ *wire.Empty) (*wire.NodeStatus, error) {
	err := n.await(ctx, always)
	s := n.State()
	status := &wire.NodeStatus{Role: config.RoleNameNode, State: wire.StateStandby, Ready: s.Problem == "", Epoch: s.Epoch, Txid: n.Txid.Load()}
	if s.Active {
		status.State = wire.StateActive
	}
	return status, err
}

func (n *NameNode) retire(context.Context, *wire.Empty) (*wire.Empty, error) {
	if n.State().Leading {
		return nil, errs.Busy.Errorf("it leads")
	}
	n.Retired.Store(true)
	return new(wire.Empty), nil
}
