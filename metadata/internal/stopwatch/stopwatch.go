// Package stopwatch measures only the time in which a process was able to listen.
//
// A Stopwatch stops by itself soon after its last Wind, so a NameNode that was
// frozen or could not serve blames nobody for silence during that time.
package stopwatch

import (
	"sync"
	"time"
)

// WindEvery is how often to call Wind.
const WindEvery = 100 * time.Millisecond

const spring = 3 * WindEvery

// Stopwatch starts at zero with its first Wind. It is safe for concurrent use.
type Stopwatch struct {
	mu      sync.Mutex
	elapsed time.Duration
	wound   time.Time
}

// Wind keeps it running a little longer.
func (s *Stopwatch) Wind() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.elapsed, s.wound = s.read(), time.Now()
}

// Now is the time that it has run.
func (s *Stopwatch) Now() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.read()
}

func (s *Stopwatch) read() time.Duration {
	if s.wound.IsZero() {
		return 0
	}
	return s.elapsed + min(time.Since(s.wound), spring)
}
