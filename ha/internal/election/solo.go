package election

import (
	"context"
	"sync"
)

// Solo is the election of a candidate that has no rival. The zero value is ready.
type Solo struct {
	mu    sync.Mutex
	state State
}

// Look implements Election.
func (s *Solo) Look(context.Context) (View, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return View{State: s.state, Mine: s.state.Holder != ""}, nil
}

// Swap implements Election.
func (s *Solo) Swap(_ context.Context, from View, to State) (View, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if from.State != s.state {
		return View{}, errChanged
	}
	s.state = to
	return View{State: to, Mine: to.Holder != ""}, nil
}

// Changed implements Election.
func (*Solo) Changed() <-chan struct{} { return nil }

// Close implements Election.
func (*Solo) Close() {}
