package rpc

import "time"

const (
	// moment is the least time after a call for which another is expected.
	moment = 100 * time.Millisecond
	// longestPause bounds the pauses that are waited out, or a monitor's probes would slow every flood for good.
	longestPause = 5 * time.Second
	// pauseRemembered is for how many calls a pause counts. One that is rarer is no part of a 99th percentile.
	pauseRemembered = 200
)

// habit learns for how long after a connection's call to expect another: for twice its longest
// recent pause. So a flood rests all the while for a client that calls now and then, and
// hardly beyond the bursts of one that calls in long bursts.
type habit struct {
	last  time.Time
	pause time.Duration
	// since counts the calls after the last pause that was half as long or more.
	since int
}

func (h *habit) note(now time.Time) {
	pause := now.Sub(h.last)
	if h.last, h.since = now, h.since+1; h.since > pauseRemembered {
		h.pause = 0
	}
	if pause <= longestPause && 2*pause >= h.pause {
		h.pause, h.since = max(h.pause, pause), 0
	}
}

func (h habit) until() time.Time { return h.last.Add(max(moment, 2*h.pause)) }

func (h habit) expected(now time.Time) bool { return now.Before(h.until()) }

func (h habit) outlasts(other habit) bool { return h.until().After(other.until()) }
