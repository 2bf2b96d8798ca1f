package daemon

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
)

const (
	// retrialEvery is how soon the end of a failure is noticed.
	retrialEvery = time.Second
	// trialPatience is how long a try may take before it counts as failed.
	trialPatience = 5 * time.Second
)

// Trial finds out whether a daemon can do something by doing it now and then, as
// an idle daemon would otherwise learn of a fault only when it is needed. The
// zero value is ready, and it is safe for concurrent use.
type Trial struct {
	mu      sync.Mutex
	failure error
	began   time.Time // zero between tries
}

// Run calls try at the given period, and every second while it fails, until ctx ends.
func (t *Trial) Run(ctx context.Context, every time.Duration, try func() error) {
	for wait := every; ; {
		select {
		case <-time.After(pace.Next(wait)):
		case <-ctx.Done():
			return
		}
		err := t.attempt(try)
		if err != nil { // a pause of the whole process can fail one try
			err = t.attempt(try)
		}
		t.mu.Lock()
		t.failure, t.began = err, time.Time{}
		t.mu.Unlock()
		if wait = every; err != nil {
			wait = min(every, retrialEvery)
		}
	}
}

func (t *Trial) attempt(try func() error) error {
	t.mu.Lock()
	t.began = time.Now()
	t.mu.Unlock()
	return try()
}

// Failure is why the last try failed, or that the present one hangs. It never waits.
func (t *Trial) Failure() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.began.IsZero() && time.Since(t.began) > trialPatience {
		return fmt.Errorf("a try has hung for over %v", trialPatience)
	}
	return t.failure
}
