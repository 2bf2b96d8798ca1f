// Package turns is a lock for each of any number of names, whose waiters can give up.
package turns

import (
	"context"
	"sync"
)

// Turns is ready to use, and safe for concurrent use. It keeps only the names that are taken.
type Turns struct {
	mu    sync.Mutex
	taken map[string]chan struct{}
}

// Take waits until nobody has the name, or until ctx ends.
func (t *Turns) Take(ctx context.Context, name string) (release func(), err error) {
	for {
		release, over := t.try(name)
		if release != nil {
			return release, nil
		}
		select {
		case <-over:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (t *Turns) try(name string) (release func(), over chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if over = t.taken[name]; over != nil {
		return nil, over
	}
	if t.taken == nil {
		t.taken = map[string]chan struct{}{}
	}
	over = make(chan struct{})
	t.taken[name] = over
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.taken, name)
		close(over)
	}, over
}
