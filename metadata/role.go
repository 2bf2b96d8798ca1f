package metadata

import (
	"context"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/active"
)

// role is what the NameNode has been told to be, and what it is. It never waits
// for a disk or a peer.
type role struct {
	life context.Context
	term atomic.Pointer[active.Term]
	// retired is closed, under mu, once it will never lead again.
	retired chan struct{}

	mu sync.Mutex
	// state is replaced, never edited; changed is closed when it is.
	state   *wire.NameNodeState
	changed chan struct{}
	// demoted means that the election number in state can promote no more.
	demoted bool
	// order ends when state.Leading changes.
	order  context.Context
	cancel context.CancelFunc
}

func (r *role) init(life context.Context) {
	r.life, r.changed, r.retired = life, make(chan struct{}), make(chan struct{})
	// Versions start from the clock, so that a watcher cannot mistake a new process's for the last one's.
	r.state = &wire.NameNodeState{Version: uint64(time.Now().UnixNano()), Starting: true, Problem: "starting", Pid: int64(os.Getpid()), Incarnation: rand.Uint64()}
	r.order, r.cancel = context.WithCancel(life)
}

func (r *role) current() (*wire.NameNodeState, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state, r.changed
}

// orders returns whether to lead, and a context that ends when that changes.
func (r *role) orders() (context.Context, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.order, r.state.Leading
}

// election is the one under which it may be replaced for falling silent, or zero.
func (r *role) election() ids.Election {
	if state, _ := r.current(); state.Leading && !state.ShuttingDown {
		return ids.Election(state.Election)
	}
	return 0
}

func (r *role) edit(change func(*wire.NameNodeState)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := proto.CloneOf(r.state)
	if change(next); next.Leading != r.state.Leading {
		r.cancel()
		r.order, r.cancel = context.WithCancel(r.life)
		r.term.Store(nil)
		next.Active = false
	}
	if !proto.Equal(next, r.state) {
		next.Version++
		close(r.changed)
		r.state, r.changed = next, make(chan struct{})
	}
}

// serve announces a term, or with nil its end, unless the order has changed.
func (r *role) serve(order context.Context, term *active.Term, epoch ids.Epoch) {
	r.edit(func(s *wire.NameNodeState) {
		if order.Err() == nil {
			r.term.Store(term)
			s.Active, s.Epoch = term != nil, uint64(epoch)
		}
	})
}

// stepDown gives up an order to lead. Leading again takes a new election, so a
// ZKFC that has not yet heard of its own defeat cannot depose the winner.
func (r *role) stepDown(order context.Context) {
	r.edit(func(s *wire.NameNodeState) {
		if order.Err() == nil {
			s.Leading, r.demoted = false, true
		}
	})
}

func (r *role) watch(ctx context.Context, request *wire.WatchRequest) (*wire.NameNodeState, error) {
	state, changed := r.current()
	if state.Version != request.Version {
		return state, nil
	}
	timer := time.NewTimer(pace.Within(time.Duration(request.HoldMs) * time.Millisecond))
	defer timer.Stop()
	select {
	case <-changed:
	case <-timer.C:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	state, _ = r.current()
	return state, nil
}

func (r *role) transition(ctx context.Context, request *wire.TransitionRequest) (*wire.NameNodeState, error) {
	var err error
	r.edit(func(s *wire.NameNodeState) {
		if request.Election < s.Election || (request.Election == s.Election && request.Active && r.demoted) {
			err = errs.Fenced.Errorf("election %d is over: this NameNode has obeyed election %d", request.Election, s.Election)
			return
		}
		if request.Active && r.isRetired() {
			err = errs.Unavailable.Errorf("this NameNode has been retired")
			return
		}
		s.Election, s.Leading, r.demoted = request.Election, request.Active, !request.Active
	})
	for err == nil {
		state, changed := r.current()
		if !request.Active || state.Active {
			return state, nil
		}
		if !state.Leading {
			return nil, errs.Fenced.Errorf("the NameNode stepped down before it could serve: see its log")
		}
		select {
		case <-changed:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return nil, err
}

func (r *role) retire(context.Context, *wire.Empty) (*wire.Empty, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state.Leading {
		return nil, errs.Busy.Errorf("a NameNode that leads is not retired: fail over first")
	}
	if !r.isRetired() {
		close(r.retired)
	}
	return new(wire.Empty), nil
}

func (r *role) isRetired() bool {
	select {
	case <-r.retired:
		return true
	default:
		return false
	}
}
