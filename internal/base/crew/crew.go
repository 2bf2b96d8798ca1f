// Package crew runs short jobs on goroutines that have run one before: growing a new
// one's stack costs a tenth of a short call.
package crew

import (
	"sync"
	"sync/atomic"
)

// maxSpare bounds the idle goroutines of a crew.
const maxSpare = 2

// Crew starts each job at once, however many are running.
type Crew struct {
	work    chan func()
	spare   atomic.Int32
	running sync.WaitGroup
}

// New returns a crew with no goroutines yet. Dismiss it.
func New() *Crew { return &Crew{work: make(chan func())} }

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
	if c.spare.Add(1) > maxSpare {
		return nil
	}
	return <-c.work
}

// Dismiss waits for every job.
func (c *Crew) Dismiss() {
	close(c.work)
	c.running.Wait()
}
