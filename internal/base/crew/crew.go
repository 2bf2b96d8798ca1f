// Package crew runs short jobs on goroutines that have run one before: growing a new
// one's stack costs a tenth of a short call.
package crew

import (
	"sync"
	"sync/atomic"
)

// Crew starts each job at once, however many are running.
type Crew struct {
	work    chan func()
	spare   atomic.Int32
	most    int32
	running sync.WaitGroup
}

// New returns a crew with no goroutines yet, which will keep at most so many idle. Dismiss it.
func New(spare int32) *Crew { return &Crew{work: make(chan func()), most: spare} }

// Do starts a job. It must not be called during or after Dismiss.
func (c *Crew) Do(job func()) {
	select {
	case c.work <- job:
	default:
		c.running.Go(func() {
			for ; job != nil; job = c.next() {
				job()
			}
		})
	}
}

func (c *Crew) next() func() {
	defer c.spare.Add(-1)
	if c.spare.Add(1) > c.most {
		return nil
	}
	return <-c.work
}

// Dismiss waits for every job.
func (c *Crew) Dismiss() {
	close(c.work)
	c.running.Wait()
}
