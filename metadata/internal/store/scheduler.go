package store

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/steadfs/steadfs/internal/base/pace"
)

// scheduler is Pebble's own, but looks for a waiting compaction once a second, on a beat. Pebble would
// wake ten times a second in case more may run at once, and here that is always one.
type scheduler struct {
	*pebble.ConcurrencyLimitScheduler
	stop    context.CancelFunc
	looking sync.WaitGroup
}

func newScheduler() *scheduler {
	return &scheduler{ConcurrencyLimitScheduler: pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest(), stop: func() {}}
}

// Register implements pebble.CompactionScheduler.
func (s *scheduler) Register(goroutines int, db pebble.DBForCompaction) {
	s.ConcurrencyLimitScheduler.Register(goroutines, db)
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.looking.Go(func() {
		for pace.Sleep(ctx, pace.Next(time.Second)) {
			if granted, grant := s.TrySchedule(); granted {
				grant.Done() // which passes it on to any that waits
			}
		}
	})
}

// Unregister implements pebble.CompactionScheduler.
func (s *scheduler) Unregister() {
	s.stop()
	s.looking.Wait()
	s.ConcurrencyLimitScheduler.Unregister()
}
