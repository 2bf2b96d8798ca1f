package fetch

import (
	"sync"
	"time"
)

// Whatever has been learnt, a wait is unusual only between these.
const (
	leastUnusual = 100 * time.Millisecond
	mostUnusual  = time.Second
)

// Latency learns what waits are usual, as TCP learns when to send again. The zero
// value is ready, and it is safe for concurrent use.
type Latency struct {
	mu              sync.Mutex
	mean, deviation time.Duration
}

// Note takes in a wait that has ended well.
func (l *Latency) Note(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	off := min(took, mostUnusual) - l.mean
	l.mean += off / 32
	l.deviation += (off.Abs() - l.deviation) / 16
}

// Unusual is the wait after which the work is worth doing again elsewhere.
func (l *Latency) Unusual() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return min(max(2*l.mean+4*l.deviation, leastUnusual), mostUnusual)
}
