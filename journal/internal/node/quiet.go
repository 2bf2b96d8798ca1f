package node

import (
	"sync"
	"time"
)

// quiet knows how long ago a writer last asked for an answer that could confirm its epoch.
// A confirmation is timed from before its request arrives, so a successor may take that much
// off its wait. A new process cannot know what the last one answered, and counts from its own start.
type quiet struct {
	mu    sync.Mutex
	since time.Time
}

// end comes before a request reads the state. It returns how long the quiet had lasted.
func (q *quiet) end() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := q.since
	q.since = time.Now()
	return q.since.Sub(before)
}
