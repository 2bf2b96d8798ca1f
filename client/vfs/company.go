package vfs

import (
	"sync"
	"time"
)

const (
	// Fewer than minCompany callers do better by turns, each working during the others' call.
	minCompany = 4
	// maxCompanyWait bounds the wait after a slow call.
	maxCompanyWait = 5 * time.Millisecond
	// After waits in vain, up to 1<<maxMisses chances to wait are passed over.
	maxMisses = 6
)

// company holds a call of the log back for the callers that the last one has just answered. A call
// costs much the same for one as for eight, and busy callers would otherwise split into two halves
// that take turns. It waits as long as the last call took, or the millisecond of an idle process's
// shortest timer, and seldom while that does not pay. The log's mutex guards it.
type company struct {
	// expected is how many callers the next call waits for, until the deadline. Zero means none.
	expected int
	deadline time.Time
	// hurried means that the next call is to wait for nobody.
	hurried      bool
	departed     time.Time
	misses, rest int
	timer        *time.Timer
}

// arrive comes at the end of a call, with the callers that were in it or have come since.
func (c *company) arrive(now time.Time, callers int) {
	switch {
	case callers < minCompany || c.hurried:
	case c.rest > 0:
		c.rest--
	default:
		c.expected, c.deadline = callers, now.Add(min(now.Sub(c.departed), maxCompanyWait))
	}
}

// await has wake called, with the mutex held, if the deadline passes first.
func (c *company) await(mu *sync.Mutex, wake func()) {
	if c.timer != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(time.Until(c.deadline), func() {
		mu.Lock()
		defer mu.Unlock()
		if c.timer == timer {
			c.expected, c.timer, c.rest, c.misses = 0, nil, 1<<c.misses-1, min(c.misses+1, maxMisses)
			wake()
		}
	})
	c.timer = timer
}

// depart comes as a call begins.
func (c *company) depart(now time.Time) {
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.expected > 0 {
		c.misses = max(c.misses-1, 0)
	}
	c.expected, c.hurried, c.departed, c.timer = 0, false, now, nil
}
