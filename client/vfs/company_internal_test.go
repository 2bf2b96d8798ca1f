package vfs

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// waitsAfter returns how long the call after one of a given length waits for callers that never come.
func waitsAfter(c *company, took time.Duration, callers int) time.Duration {
	c.depart(time.Now())
	time.Sleep(took)
	if c.arrive(time.Now(), callers); c.expected == 0 {
		return 0
	}
	var mu sync.Mutex
	began, woken := time.Now(), make(chan struct{})
	mu.Lock()
	c.await(&mu, func() { close(woken) })
	mu.Unlock()
	<-woken
	return time.Since(began)
}

func TestACallWaitsForCompanyBrieflyAndSeldomInVain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			took, want time.Duration
			callers    int
		}{{time.Millisecond, 0, minCompany - 1}, {time.Millisecond, time.Millisecond, minCompany}, {time.Second, maxCompanyWait, 8}} {
			if got := waitsAfter(new(company), c.took, c.callers); got != c.want {
				t.Errorf("after a call of %v with %d callers, the next waits %v, not %v", c.took, c.callers, got, c.want)
			}
		}
		var c company
		var waited time.Duration
		for range 1000 {
			waited += waitsAfter(&c, time.Millisecond, minCompany)
		}
		if waited > 25*time.Millisecond || waited < 10*time.Millisecond {
			t.Errorf("a second of calls has waited %v in vain", waited)
		}
	})
}
