package rpc

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

// caller is a connection whose calls end only when the test says so.
type caller struct {
	share
	end chan struct{}

	notes            sync.Mutex
	sent             int
	started, dropped []int
}

func newCaller(t *testing.T, all *turns) *caller {
	var running sync.WaitGroup
	c := &caller{share: share{turns: all, start: running.Go}, end: make(chan struct{})}
	t.Cleanup(func() {
		c.leave()
		close(c.end)
		running.Wait()
	})
	return c
}

func (c *caller) note(in *[]int, call int) {
	c.notes.Lock()
	defer c.notes.Unlock()
	*in = append(*in, call)
}

func (c *caller) send(lane Lane, work bool, calls int) {
	for range calls {
		call := c.sent
		c.sent++
		c.take(lane, work, turn{answer: func() {}, drop: func() { c.note(&c.dropped, call) }, serve: func() {
			c.note(&c.started, call)
			<-c.end
		}})
	}
}

func (c *caller) answer(calls int) {
	for range calls {
		c.end <- struct{}{}
		synctest.Wait()
	}
}

func (c *caller) wantStarted(t *testing.T, want int) {
	t.Helper()
	synctest.Wait()
	c.notes.Lock()
	defer c.notes.Unlock()
	if len(c.started) != want {
		t.Fatalf("%d calls have started, not %d", len(c.started), want)
	}
}

func TestAFloodTakesTurnsOnlyWhileAnotherWorks(t *testing.T) {
	for _, lane := range []Lane{ReadLane, ChangeLane} {
		synctest.Test(t, func(t *testing.T) {
			all, window := new(turns), leastWindows[lane]
			flood, other := newCaller(t, all), newCaller(t, all)
			other.send(ReadLane, false, 1) // it only watches
			other.send(NoLane, true, 1)
			flood.send(lane, true, 1000)
			flood.wantStarted(t, 1000)
			flood.answer(1000)
			other.answer(2)

			other.send(lane, true, 1)
			flood.send(lane, true, 1000)
			flood.wantStarted(t, 1000+window)
			other.answer(1)
			other.send(lane, true, 1)
			other.wantStarted(t, 4)
			flood.send(NoLane, false, 1)
			flood.wantStarted(t, 1001+window)
			other.answer(1)

			time.Sleep(2*workPeriod + stallAfter)
			flood.wantStarted(t, 2001)
		})
	}
}

func TestABusyCallerGetsAsManyAsTheLeastBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := new(turns)
		busy, flood := newCaller(t, all), newCaller(t, all)
		busy.send(ChangeLane, true, 30)
		flood.send(ChangeLane, true, 1000)
		busy.wantStarted(t, 30)
		flood.wantStarted(t, 30)
		flood.answer(5)
		flood.wantStarted(t, 35)
		if diff := cmp.Diff([]int{30, 31, 32, 33, 34}, flood.started[30:]); diff != "" {
			t.Error(diff)
		}
	})
}

func TestStuckCallsGiveUpTheirPlacesAndALeaverRunsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := new(turns)
		other, stuck := newCaller(t, all), newCaller(t, all)
		other.send(ReadLane, true, 1)
		stuck.send(ReadLane, true, 5)
		time.Sleep(stallAfter - 1)
		stuck.wantStarted(t, 1)
		time.Sleep(1)
		stuck.wantStarted(t, 2)
		stuck.leave()
		stuck.answer(2)
		time.Sleep(time.Minute)
		if diff := cmp.Diff([]int{0, 1, 2, 3, 4}, slices.Concat(stuck.started, stuck.dropped)); diff != "" || len(stuck.started) != 2 {
			t.Errorf("%d started: %s", len(stuck.started), diff)
		}
	})
}
