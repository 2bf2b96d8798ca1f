package rpc

import (
	"sync/atomic"
	"math"
	"sync"
	"time"
)

// A server takes its connections' calls in turns, so that one with thousands in flight does not
// make another's few wait behind them all. The rules:
//
//  1. A connection that is alone starts every call at once.
//  2. Otherwise it runs no more calls of a lane than the least busy of the others has lately
//     had in flight, or than the lane's least window. The rest wait in its own queue, in order.
//  3. A call that holds its place for longer than stallAfter is waiting for something other than
//     the processor, perhaps for a call in a queue. It gives its place up, so turns cannot deadlock.

// Lane says with which other calls a method's take turns.
type Lane uint8

// The lanes.
const (
	// NoLane starts at once. It is for calls that wait on purpose, and for those of daemons and operators.
	NoLane Lane = iota
	// ReadLane is for calls that need only the processor.
	ReadLane
	// ChangeLane is for calls that also wait for a sync, which those in flight share.
	ChangeLane
	lanes
)

// leastWindows are the calls that a connection may always run.
var leastWindows = [lanes]int{ReadLane: 1, ChangeLane: 4}

const (
	// A connection counts as at work for one to two workPeriods after its last call.
	workPeriod = time.Second
	// censusEvery is how often the connections' needs are compared.
	censusEvery = 10 * time.Millisecond
	stallAfter  = 10 * time.Millisecond
)

// turns is one server's. Its mutex guards every share too, and is taken last.
type turns struct {
	mu      sync.Mutex
	working map[*share]bool
	counted time.Time
	// modest is the working share with the least need, and needs has that need and the next.
	modest *share
	needs  [2]int
}

// share is one connection's part in the turns.
type share struct {
	*turns
	// start runs a job in the background.
	start  func(job func())
	queues [lanes]queue
	// inFlight counts the calls that it waits for. peaks has the most in the period that began then, and in the one before.
	inFlight atomic.Int32
	peaks    [2]int
	began    time.Time
}

type queue struct {
	waiting []turn
	// running leaves out the calls of earlier rounds, which have given up their places.
	running, round int
	// stall is set while calls wait, and moved is when one last started.
	stall *time.Timer
	moved time.Time
}

// turn is a call. It is either served and then answered, or dropped.
type turn struct{ serve, answer, drop func() }

// take serves a call when its turn comes. work says that the call is its client's work, rather than a look at how things stand.
func (s *share) take(lane Lane, work bool, t turn) {
	if lane == NoLane {
		s.start(func() {
 t.serve()
 t.answer()
})
		return
	}
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inFlight.Add(1); work {
		s.noteLocked(now)
	}
	if now.Sub(s.counted) >= censusEvery {
		s.censusLocked(now)
	}
	s.queues[lane].waiting = append(s.queues[lane].waiting, t)
	s.advanceLocked(lane, now)
}

func (s *share) noteLocked(now time.Time) {
	s.ageLocked(now)
	if s.peaks == [2]int{} { // it is not among the working
		if s.working == nil {
			s.working = map[*share]bool{}
		}
		s.working[s], s.counted = true, time.Time{}
	}
	s.peaks[0] = max(s.peaks[0], int(s.inFlight.Load()))
}

func (s *share) ageLocked(now time.Time) {
	if age := now.Sub(s.began); age >= 2*workPeriod {
		s.peaks, s.began = [2]int{}, now
	} else if age >= workPeriod {
		s.peaks, s.began = [2]int{0, s.peaks[0]}, s.began.Add(workPeriod)
	}
}

func (t *turns) censusLocked(now time.Time) {
	t.counted, t.modest, t.needs = now, nil, [2]int{math.MaxInt, math.MaxInt}
	for s := range t.working {
		s.ageLocked(now)
		switch need := max(s.peaks[0], s.peaks[1]); {
		case need == 0:
			delete(t.working, s)
		case need < t.needs[0]:
			t.modest, t.needs = s, [2]int{need, t.needs[0]}
		default:
			t.needs[1] = min(t.needs[1], need)
		}
	}
}

func (s *share) windowLocked(lane Lane) int {
	if s == s.modest {
		return max(leastWindows[lane], s.needs[1])
	}
	return max(leastWindows[lane], s.needs[0])
}

// advanceLocked starts as many of a lane's calls as may run.
func (s *share) advanceLocked(lane Lane, now time.Time) {
	q := &s.queues[lane]
	for window := s.windowLocked(lane); len(q.waiting) > 0 && q.running < window; {
		next, round := q.waiting[0], q.round
		if q.waiting[0] = (turn{}); len(q.waiting) == 1 {
			q.waiting = q.waiting[:0]
		} else {
			q.waiting = q.waiting[1:]
		}
		q.running, q.moved = q.running+1, now
		s.start(func() {
			next.serve()
			s.inFlight.Add(-1) // before the answer, which may bring the next call at once
			next.answer()
			s.finish(lane, round)
		})
	}
	if len(q.waiting) > 0 && q.stall == nil {
		q.stall = time.AfterFunc(stallAfter-now.Sub(q.moved), func() { s.unstall(lane) })
	}
}

func (s *share) finish(lane Lane, round int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := &s.queues[lane]
	if round == q.round {
		q.running--
	}
	if len(q.waiting) > 0 {
		s.advanceLocked(lane, time.Now())
	}
}

func (s *share) unstall(lane Lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q, now := &s.queues[lane], time.Now()
	if q.stall = nil; now.Sub(q.moved) >= stallAfter {
		q.running, q.round = 0, q.round+1
	}
	s.censusLocked(now)
	s.advanceLocked(lane, now)
}

// leave drops the calls that wait. None starts once it has returned, if take is not called again.
func (s *share) leave() {
	s.mu.Lock()
	var dropped []turn
	for lane := range s.queues {
		q := &s.queues[lane]
		if dropped, q.waiting = append(dropped, q.waiting...), nil; q.stall != nil {
			q.stall.Stop()
		}
	}
	delete(s.working, s)
	s.counted = time.Time{}
	s.mu.Unlock()
	for _, t := range dropped {
		t.drop()
	}
}
