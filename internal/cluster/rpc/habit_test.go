package rpc

import (
	"testing"
	"time"
)

func TestACallIsExpectedForTwiceTheLongestRecentPause(t *testing.T) {
	var h habit
	now := time.Unix(1e9, 0)
	call := func(times int, after, want time.Duration) {
		t.Helper()
		for range times {
			now = now.Add(after)
			h.note(now)
		}
		if got := h.until().Sub(now); got != want {
			t.Fatalf("after %d pauses of %v a call is expected for %v, not %v", times, after, got, want)
		}
	}
	call(1, 0, moment)
	call(10, time.Millisecond, moment)
	call(1, time.Second, 2*time.Second)
	call(2*pauseRemembered, 600*time.Millisecond, 2*time.Second)
	call(pauseRemembered, time.Millisecond, 2*time.Second)
	call(1, time.Millisecond, moment)
	call(1, longestPause+1, moment)
	call(1, longestPause, 2*longestPause)
}
