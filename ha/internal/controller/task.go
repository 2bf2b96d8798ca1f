package controller

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// task is the controller's work in the background.
type task struct {
	// grant is the number under which it leads; zero for a demotion.
	grant    ids.Election
	promoted atomic.Bool
	cancel   context.CancelFunc
	done     chan struct{}
	err      error // set before done is closed
}

func (t *task) leads() bool { return t != nil && t.grant != 0 }

func (t *task) serving() bool { return t != nil && t.promoted.Load() }

func (c *Controller) startTask(ctx context.Context, grant ids.Election, work func(context.Context, *task) error) {
	ctx, cancel := context.WithCancel(ctx)
	t := &task{grant: grant, cancel: cancel, done: make(chan struct{})}
	c.task = t
	go func() {
		t.err = work(ctx, t)
		close(t.done)
		c.poke()
	}()
}

func (c *Controller) stopTask() {
	if c.task != nil {
		c.task.cancel()
		<-c.task.done
		c.task = nil
	}
}

// reap takes in how the task has fared.
func (c *Controller) reap() {
	if c.task == nil {
		return
	}
	if c.task.serving() {
		c.failure = nil
	}
	select {
	case <-c.task.done:
		if c.task.err != nil {
			c.failure, c.outUntil = c.task.err, time.Now().Add(sitOut)
		}
		c.stopTask()
	default:
	}
}
