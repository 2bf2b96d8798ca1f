package config

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// Tracker keeps one T for each NameNode that may exist, as they come and go.
type Tracker[T any] struct {
	config *Config
	create func(NameNode) T
	// nodes belongs to Run, and has one for each of all.
	nodes []NameNode
	all   atomic.Pointer[[]T]
}

// Track makes a T for each of the current Members.
func Track[T any](c *Config, create func(NameNode) T) *Tracker[T] {
	t := &Tracker[T]{config: c, create: create}
	t.update(c.Current())
	return t
}

// All is in the order of Members. Nobody may change it.
func (t *Tracker[T]) All() []T { return *t.all.Load() }

func (t *Tracker[T]) update(c *Config) {
	nodes := c.Members()
	all := make([]T, len(nodes))
	for i, n := range nodes {
		if old := slices.Index(t.nodes, n); old >= 0 {
			all[i] = t.All()[old]
		} else {
			all[i] = t.create(n)
		}
	}
	t.nodes = nodes
	t.all.Store(&all)
}

// Run follows the roster until ctx ends. It runs work once for each T, under a context
// that also ends when that has left All.
func (t *Tracker[T]) Run(ctx context.Context, work func(context.Context, T)) {
	var working sync.WaitGroup
	defer working.Wait()
	stops := map[NameNode]context.CancelFunc{}
	for {
		for i, n := range t.nodes {
			if stops[n] == nil {
				life, stop := context.WithCancel(ctx)
				stops[n] = stop
				item := t.All()[i]
				working.Go(func() { work(life, item) })
			}
		}
		for n, stop := range stops {
			if !slices.Contains(t.nodes, n) {
				stop()
				delete(stops, n)
			}
		}
		current, changed := t.config.Watch()
		if !slices.Equal(current.Members(), t.nodes) {
			t.update(current)
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
