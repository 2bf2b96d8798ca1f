package rpc

import (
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
	// sleepy means that its calls sleep at once.
	sleepy bool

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
		c.take(lane, work, turn{answer: func() {}, drop: func() { c.note(&c.dropped, call) }, serve: func(yield func()) {
			if c.note(&c.started, call); c.sleepy && yield != nil {
				yield()
			}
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
			all, places := new(turns), laneRules[lane].places
			flood, other := newCaller(t, all), newCaller(t, all)
			other.send(ReadLane, false, 1) // it only watches
			other.send(NoLane, true, 1)
			flood.send(lane, true, 4000)
			flood.wantStarted(t, 4000)
			flood.answer(4000)
			other.answer(2)

			other.send(lane, true, 1)
			flood.send(lane, true, 4000)
			flood.wantStarted(t, 4000+places)
			flood.answer(10)
			flood.wantStarted(t, 4010+places)
			other.answer(1)
			other.send(lane, true, 1)
			other.wantStarted(t, 4)
			flood.send(NoLane, false, 1)
			flood.wantStarted(t, 4011+places)
			other.answer(1)

			time.Sleep(2*workPeriod + 2*censusEvery)
			flood.wantStarted(t, 8001)
		})
	}
}

func TestAnOrdinaryCallerNeverWaitsAndAFloodGetsAsManyPlacesAsTheLeastBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := new(turns)
		modest, busy, flood := newCaller(t, all), newCaller(t, all), newCaller(t, all)
		modest.send(ChangeLane, true, 30)
		busy.send(ChangeLane, true, ordinary)
		busy.wantStarted(t, ordinary)
		time.Sleep(censusEvery)
		flood.send(ChangeLane, true, 1000)
		flood.wantStarted(t, ordinary+30)
	})
}

func TestWaitingCallsGiveUpTheirPlacesAndALeaverRunsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := new(turns)
		other, stuck, sleepy := newCaller(t, all), newCaller(t, all), newCaller(t, all)
		other.send(ReadLane, true, 1)
		sleepy.sleepy = true
		sleepy.send(ReadLane, true, 1000)
		sleepy.wantStarted(t, 1000)

		stuck.send(ReadLane, true, ordinary+5)
		time.Sleep(laneRules[ReadLane].keeps - 1)
		stuck.wantStarted(t, ordinary+1)
		time.Sleep(time.Nanosecond)
		stuck.wantStarted(t, ordinary+2)
		stuck.leave()
		stuck.answer(ordinary + 2)
		time.Sleep(time.Minute)
		stuck.wantStarted(t, ordinary+2)
		if diff := cmp.Diff([]int{ordinary + 2, ordinary + 3, ordinary + 4}, stuck.dropped); diff != "" {
			t.Error(diff)
		}
	})
}

func TestAFloodRestsOnlyBesideAModestCallersWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := &turns{rest: 7}
		modest, flood := newCaller(t, all), newCaller(t, all)
		modest.send(ReadLane, true, 1)
		flood.send(ReadLane, true, ordinary+1)
		flood.answer(ordinary + 1)
		flood.send(ReadLane, true, 100)
		flood.wantStarted(t, ordinary+2)
		time.Sleep(leastRest)
		flood.answer(1)
		time.Sleep(7*leastRest - 1)
		flood.wantStarted(t, ordinary+2)
		time.Sleep(time.Nanosecond)
		flood.wantStarted(t, ordinary+3)

		time.Sleep(2 * moment) // the modest caller has paused, and the last rest is over
		synctest.Wait()
		flood.notes.Lock()
		started := len(flood.started)
		flood.notes.Unlock()
		time.Sleep(laneRules[ReadLane].keeps)
		flood.wantStarted(t, started+1)
	})
}

func TestALongQueueGivesWayOnlyToAModestCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := &turns{rest: 7}
		first, second := newCaller(t, all), newCaller(t, all)
		rests := func(c *caller, waiting int, want time.Duration) {
			t.Helper()
			c.send(ChangeLane, true, 1)
			defer c.answer(1)
			began := time.Now()
			if _, gave := c.giveWay(t.Context(), waiting, leastRest); time.Since(began) != want || gave != (want > 0) {
				t.Fatalf("it rested for %v, not %v, and reported %v", time.Since(began), want, gave)
			}
		}
		rests(first, ordinary, 0)
		rests(second, ordinary, 0)
		rests(first, ordinary+1, 7*leastRest)
		time.Sleep(moment)
		rests(first, 1000, 0)
		rests(second, 1000, 0)
		rests(first, 1000, 0)
	})
}
