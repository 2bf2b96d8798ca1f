// Package stopwatch measures only the time in which a process was able to listen.
//
// A Stopwatch stops by itself soon after its last Wind, so a NameNode that was
// frozen or could not serve blames nobody for silence during that time.
package stopwatch

import (
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// Period is how often to call Wind: often beside every silence that is held against anyone.
func Period(cfg *config.Config) time.Duration {
	return max(min(pace.Beat, cfg.Storage.Heartbeat.Duration/2, cfg.Leases.SoftLimit.Duration/20, cfg.HA.HealthTimeout.Duration/4), 100*time.Millisecond)
}

// Stopwatch starts at zero with its first Wind. It is safe for concurrent use.
type Stopwatch struct {
	mu      sync.Mutex
	elapsed time.Duration
	wound   time.Time
	spring  time.Duration
}

// Wind keeps it running for three periods, or for a beat past the next if that is less.
func (s *Stopwatch) Wind(period time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.elapsed, s.wound, s.spring = s.read(), time.Now(), min(3*period, period+pace.Beat)
}

// Now is the time that it has run.
func (s *Stopwatch) Now() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.read()
}

func (s *Stopwatch) read() time.Duration {
	return s.elapsed + min(time.Since(s.wound), s.spring)
}
