package webhdfs

import (
	"context"
	"time"
)

// queue lets so many requests run at once, and so many more wait, in order of arrival.
type queue struct {
	// Each has a token for each request: present counts the waiting too.
	running, present chan struct{}
	patience         time.Duration
}

func newQueue(running, waiting int, patience time.Duration) queue {
	return queue{make(chan struct{}, running), make(chan struct{}, running+waiting), patience}
}

// enter returns once the request may run. Then call leave.
func (q queue) enter(ctx context.Context) error {
	select {
	case q.present <- struct{}{}:
	default:
		return retriable.errorf("the gateway is serving %d requests, and %d more are waiting: try again, or run more gateways", cap(q.running), cap(q.present)-cap(q.running))
	}
	ctx, cancel := context.WithTimeout(ctx, q.patience)
	defer cancel()
	select {
	case q.running <- struct{}{}:
		return nil
	case <-ctx.Done():
		<-q.present
		return retriable.errorf("the gateway has been serving its limit of %d requests for %v: try again, or run more gateways", cap(q.running), q.patience)
	}
}

func (q queue) leave() {
	<-q.running
	<-q.present
}
