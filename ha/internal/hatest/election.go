package hatest

import (
	"context"
	"sync"

	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// Election is an election in memory, whose lock lapses only when told to.
type Election struct {
	mu         sync.Mutex
	state      election.State
	revision   int
	owner      *candidate
	candidates []*candidate
	cut        map[ids.Node]bool
}

type candidate struct {
	*Election
	name    ids.Node
	changed chan struct{}
}

// Join adds a candidate.
func (e *Election) Join(name ids.Node) election.Election {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := &candidate{e, name, make(chan struct{}, 1)}
	e.candidates = append(e.candidates, c)
	return c
}

// State returns the state.
func (e *Election) State() election.State {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state
}

// Set replaces the state. No living candidate owns its lock.
func (e *Election) Set(s election.State) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.setLocked(s, nil)
}

// Expire makes the lock lapse.
func (e *Election) Expire() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.setLocked(election.State{Number: e.state.Number, Breadcrumb: e.state.Breadcrumb}, nil)
}

// Disconnect cuts off exactly these candidates.
func (e *Election) Disconnect(names ...ids.Node) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.cut = map[ids.Node]bool{}
	for _, name := range names {
		e.cut[name] = true
	}
	e.notifyLocked()
}

func (e *Election) setLocked(s election.State, owner *candidate) {
	e.state, e.owner = s, owner
	e.revision++
	e.notifyLocked()
}

func (e *Election) notifyLocked() {
	for _, c := range e.candidates {
		select {
		case c.changed <- struct{}{}:
		default:
		}
	}
}

func (c *candidate) Changed() <-chan struct{} { return c.changed }

func (c *candidate) Close() {}

func (c *candidate) Look(context.Context) (election.View, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lookLocked()
}

func (c *candidate) lookLocked() (election.View, error) {
	if c.cut[c.name] {
		return election.View{}, errs.Unavailable.Errorf("the election is out of reach")
	}
	return election.View{State: c.state, Mine: c.owner == c && c.state.Holder == c.name, Stamp: c.revision}, nil
}

func (c *candidate) Swap(_ context.Context, from election.View, to election.State) (election.View, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := c.lookLocked(); err != nil {
		return election.View{}, err
	}
	if from.Stamp != c.revision {
		return election.View{}, errs.Busy
	}
	c.setLocked(to, c)
	return c.lookLocked()
}
