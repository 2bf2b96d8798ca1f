package rpc

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
)

// A server takes its connections' calls in turns, so that one with thousands in flight does not
// make another's few wait behind them all. The rules:
//
//  1. A connection starts every call at once, unless it floods while another is at work.
//  2. Then it has as many places in a lane as the least busy of the others has lately had calls
//     in flight, or the lane's least. Calls that have no place wait in its own queue, in order.
//  3. A call gives up its place when it sleeps or has had it for long, as it may be waiting for
//     one that is queued. So turns cannot deadlock.
//  4. While a connection that does not flood is expected to call (habit.go), a flood's places also
//     rest between calls. Even one call at a time would take a processor, and its garbage another.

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

// laneRules has each lane's least places, and how long a call keeps one. A change keeps it
// briefly, so that where syncs are slow many still share each.
var laneRules = [lanes]struct {
	places int
	keeps  time.Duration
}{ReadLane: {1, 10 * time.Millisecond}, ChangeLane: {2, time.Millisecond}}

const (
	// A connection floods if it has lately had more than ordinary calls in flight.
	ordinary = 64
	// Lately is one to two workPeriods.
	workPeriod = time.Second
	// censusEvery is how often the connections' needs are compared.
	censusEvery = 10 * time.Millisecond
	// leastRest is as short as a timer gets. Shorter ones add up to it.
	leastRest = time.Millisecond
)

// turns is one server's. Its mutex guards every share too, and is taken last.
type turns struct {
	mu      sync.Mutex
	working map[*share]bool
	counted time.Time
	// modest is the working share with the least need, and needs has that need and the next.
	modest *share
	needs  [2]int
	// expected has the two shares that do not flood and are expected for longest, in that order.
	expected [2]*share
	// rest is how many times as long as a call took its place rests.
	rest float64
}

// restAmong leaves a flood's place a sixteenth of the processors at most.
func restAmong(processors int) float64 { return max(16/float64(processors)-1, 0) }

func (t *turns) restAfter(used time.Duration) time.Duration {
	return time.Duration(float64(used) * t.rest)
}

// GiveWay is for a handler whose one call took a time, and stands for as many as its client has waiting.
// It reports whether a modest client is at work, and whether it has therefore rested as a flood's place would.
func GiveWay(ctx context.Context, waiting int, took time.Duration) (contended, gave bool) {
	return PeerOf(ctx).share.giveWay(ctx, waiting, took)
}

func (s *share) giveWay(ctx context.Context, waiting int, took time.Duration) (contended, gave bool) {
	now := time.Now()
	s.mu.Lock()
	if waiting > ordinary {
		s.queuesUntil = now.Add(workPeriod)
	}
	contended = s.contendedLocked(now)
	gave = contended && now.Before(s.queuesUntil)
	s.mu.Unlock()
	if gave && s.rest > 0 {
		pace.Sleep(ctx, s.restAfter(min(took, leastRest)))
	}
	return contended, gave
}

// Slowed reports whether the caller whose handler was given ctx floods while a modest client is
// at work. That one may wait for the whole of this call, so it should do little.
func Slowed(ctx context.Context) bool {
	s := PeerOf(ctx).share
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.needLocked() > ordinary && s.contendedLocked(time.Now())
}

// Background says that nobody waits for the calls on the connection whose handler was given ctx, so no flood rests for them.
func Background(ctx context.Context) {
	s := PeerOf(ctx).share
	s.mu.Lock()
	defer s.mu.Unlock()
	s.background = true
}

func (s *share) isModestLocked(now time.Time) bool {
	return s.needLocked() <= ordinary && !now.Before(s.queuesUntil) && !s.background
}

func (s *share) isExpectedLocked(now time.Time) bool {
	return s != nil && s.habit.expected(now) && s.isModestLocked(now)
}

func (s *share) contendedLocked(now time.Time) bool {
	s.censusLocked(now)
	return slices.ContainsFunc(s.expected[:], func(other *share) bool { return other != s && other.isExpectedLocked(now) })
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
	// Until queuesUntil its client counts as having a flood of changes queued.
	queuesUntil time.Time
	background  bool
	habit       habit
}

type queue struct {
	waiting []turn
	placed  int
	// owed is rest that has yet to be taken.
	owed time.Duration
}

// turn is a call. It is either served and then answered, or dropped.
type turn struct {
	// serve is given what gives up its place, or nil if it needs none.
	serve        func(yield func())
	answer, drop func()
}

// take serves a call when its turn comes. work says that the call is its client's work, rather than a look at how things stand.
func (s *share) take(lane Lane, work bool, t turn) {
	s.inFlight.Add(counts(lane))
	if lane != NoLane {
		now, q := time.Now(), &s.queues[lane]
		s.mu.Lock()
		s.noteLocked(now, work)
		if len(q.waiting) > 0 || s.placesLocked(lane, now) != math.MaxInt {
			defer s.mu.Unlock()
			q.waiting = append(q.waiting, t)
			s.advanceLocked(lane, now)
			return
		}
		s.mu.Unlock()
	}
	s.start(func() { s.run(lane, t, nil) })
}

func counts(lane Lane) int32 { return int32(min(lane, 1)) }

func (s *share) run(lane Lane, t turn, yield func()) {
	t.serve(yield)
	s.inFlight.Add(-counts(lane)) // before the answer, which may bring the next call at once
	t.answer()
}

func (s *share) noteLocked(now time.Time, work bool) {
	s.ageLocked(now)
	inFlight := int(s.inFlight.Load())
	if !work && inFlight <= ordinary {
		return
	}
	if s.working == nil {
		s.working = map[*share]bool{}
	}
	if s.needLocked() == 0 || !s.habit.expected(now) { // the last census may have left it out
		s.working[s], s.counted = true, time.Time{}
	}
	s.peaks[0] = max(s.peaks[0], inFlight)
	s.habit.note(now)
}

func (s *share) needLocked() int { return max(s.peaks[0], s.peaks[1]) }

func (s *share) ageLocked(now time.Time) {
	if age := now.Sub(s.began); age >= 2*workPeriod {
		s.peaks, s.began = [2]int{}, now
	} else if age >= workPeriod {
		s.peaks, s.began = [2]int{0, s.peaks[0]}, s.began.Add(workPeriod)
	}
}

// censusLocked compares the shares, unless it has just done so.
func (t *turns) censusLocked(now time.Time) {
	if now.Sub(t.counted) < censusEvery {
		return
	}
	t.counted, t.modest, t.needs, t.expected = now, nil, [2]int{math.MaxInt, math.MaxInt}, [2]*share{}
	for s := range t.working {
		s.ageLocked(now)
		need := s.needLocked()
		if s.isExpectedLocked(now) {
			need = max(need, 1)
			if first := t.expected[0]; first == nil || s.habit.outlasts(first.habit) {
				t.expected = [2]*share{s, first}
			} else if second := t.expected[1]; second == nil || s.habit.outlasts(second.habit) {
				t.expected[1] = s
			}
		}
		switch {
		case need == 0:
			delete(t.working, s)
		case need < t.needs[0]:
			t.modest, t.needs = s, [2]int{need, t.needs[0]}
		default:
			t.needs[1] = min(t.needs[1], need)
		}
	}
}

// placesLocked is math.MaxInt for a share that need not take turns.
func (s *share) placesLocked(lane Lane, now time.Time) int {
	if max(s.needLocked(), int(s.inFlight.Load())) <= ordinary {
		return math.MaxInt
	}
	if s.censusLocked(now); s == s.modest {
		return max(laneRules[lane].places, s.needs[1])
	}
	return max(laneRules[lane].places, s.needs[0])
}

// advanceLocked starts as many of a lane's calls as have places.
func (s *share) advanceLocked(lane Lane, now time.Time) {
	for q := &s.queues[lane]; len(q.waiting) > 0 && q.placed < s.placesLocked(lane, now); q.placed++ {
		next := q.waiting[0]
		q.waiting[0], q.waiting = turn{}, q.waiting[1:]
		s.start(func() {
			began := time.Now()
			yield := sync.OnceFunc(func() { s.vacate(lane, min(time.Since(began), laneRules[lane].keeps)) })
			overdue := time.AfterFunc(laneRules[lane].keeps, yield)
			s.run(lane, next, yield)
			overdue.Stop()
			yield()
		})
	}
}

// vacate frees a place that was used for a time, once it has rested.
func (s *share) vacate(lane Lane, used time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q, now := &s.queues[lane], time.Now()
	if s.contendedLocked(now) {
		q.owed += s.restAfter(used)
	}
	if used > 0 && q.owed >= leastRest {
		time.AfterFunc(q.owed, func() { s.vacate(lane, 0) })
		q.owed = 0
		return
	}
	q.placed--
	s.advanceLocked(lane, now)
}

// leave drops the calls that wait. None starts once it has returned, if take is not called again.
func (s *share) leave() {
	s.mu.Lock()
	var dropped []turn
	for lane := range s.queues {
		dropped, s.queues[lane].waiting = append(dropped, s.queues[lane].waiting...), nil
	}
	delete(s.working, s)
	s.counted = time.Time{}
	s.mu.Unlock()
	for _, t := range dropped {
		t.drop()
	}
}
