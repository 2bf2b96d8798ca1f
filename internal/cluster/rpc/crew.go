package rpc

import (
	"sync"
	"sync/atomic"
)

// maxSpare bounds the idle goroutines of one connection.
const maxSpare = 2

// crew runs each job at once, on a goroutine that has run one before if any is
// free: growing a new one's stack costs a tenth of a short call.
type crew struct {
	work    chan func()
	spare   atomic.Int32
	running sync.WaitGroup
}

func (c *crew) do(job func()) {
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

func (c *crew) next() func() {
	defer c.spare.Add(-1)
	if c.spare.Add(1) > maxSpare {
		return nil
	}
	return <-c.work
}

// dismiss waits for every job.
func (c *crew) dismiss() {
	close(c.work)
	c.running.Wait()
}
