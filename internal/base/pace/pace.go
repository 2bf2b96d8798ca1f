// Package pace sleeps, and makes a process's periodic jobs fall due together.
//
// Waking an idle process costs more than most such jobs do. Periods that are
// multiples of Beat all end on a beat, so an idle daemon wakes once for all of them.
// What many nodes ask of one, such as heartbeats, would arrive at once: see Turn.
package pace

import (
	"context"
	"time"
)

// Beat is the period of the most frequent jobs, unless short timeouts are configured.
const Beat = 250 * time.Millisecond

// Next is how long to wait for the next turn of a job that has just run: more than an
// eighth of its period, and at most nine eighths, whatever is done to the clock.
func Next(period time.Duration) time.Duration {
	period = max(period, time.Millisecond)
	wait := period - time.Duration(uint64(time.Now().UnixNano())%uint64(period))
	if wait <= period/8 {
		wait += period
	}
	return wait
}

// Within is how long to wait if at most limit is allowed: until the last beat in its second half, if there is one.
func Within(limit time.Duration) time.Duration {
	if early := time.Duration(uint64(time.Now().Add(limit).UnixNano()) % uint64(Beat)); early <= limit/2 {
		return limit - early
	}
	return limit
}

// together is how many nodes share a turn.
const together = 8

// Turn is how long the i-th of so many nodes waits to do a job that they all do: at most
// its period. A few at a time fall due together, the first on a beat.
func Turn(period time.Duration, i, nodes int) time.Duration {
	period = max(period, time.Millisecond)
	turns := max((nodes+together-1)/together, 1)
	shift := period / time.Duration(turns) * time.Duration(i/together)
	return period - time.Duration(uint64(time.Now().Add(-shift).UnixNano())%uint64(period))
}

// Sleep waits for d, and reports whether ctx is still alive afterwards.
func Sleep(ctx context.Context, d time.Duration) bool { return SleepUntil(ctx, d, nil) }

// SleepUntil is Sleep, but also ends when wake is closed or sent on.
func SleepUntil(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	if tell, ok := ctx.Value(sleepKey{}).(func()); ok {
		tell()
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

type sleepKey struct{}

// OnSleep returns a context under which each sleep first calls tell.
func OnSleep(ctx context.Context, tell func()) context.Context {
	return context.WithValue(ctx, sleepKey{}, tell)
}
