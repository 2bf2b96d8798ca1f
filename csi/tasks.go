package csi

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/steadfs/steadfs/csi/internal/turns"
)

// maxTasks bounds the changes under way, those that nobody waits for included.
const maxTasks = 1024

// tasks runs changes. Kubernetes gives each call a time limit and then makes it again, so a
// change that ended with its call would never finish a large copy or removal.
type tasks struct {
	// life ends with the driver.
	life  context.Context
	log   *slog.Logger
	turns turns.Turns

	mu      sync.Mutex
	count   int
	running sync.WaitGroup
}

// run waits for the name's last task, and then for its own, each until ctx ends.
func run[T any](ctx context.Context, t *tasks, name string, change func(context.Context) (T, error)) (none T, err error) {
	release, err := t.turns.Take(ctx, name)
	if err != nil {
		return none, status.Errorf(codes.Aborted, "an earlier call about %s is still running: try again", name)
	}
	if err := t.admit(); err != nil {
		release()
		return none, err
	}
	var result T
	done := make(chan error)
	go func() {
		defer t.leave()
		var err error
		result, err = change(t.life)
		release()
		select {
		case done <- err:
		case <-ctx.Done():
			if err != nil && t.life.Err() == nil {
				t.log.Warn("a change has failed after its caller gave up", "about", name, "error", err)
			}
		}
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// do is run for a change with no result.
func (t *tasks) do(ctx context.Context, name string, change func(context.Context) error) error {
	_, err := run(ctx, t, name, func(ctx context.Context) (struct{}, error) { return struct{}{}, change(ctx) })
	return err
}

func (t *tasks) admit() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil || t.count == maxTasks {
		return status.Errorf(codes.Unavailable, "the driver is stopping, or has %d changes under way: try again", maxTasks)
	}
	t.count++
	t.running.Add(1)
	return nil
}

func (t *tasks) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count--
	t.running.Done()
}

// wait is for after life has ended.
func (t *tasks) wait(patience time.Duration) {
	t.mu.Lock()
	left := t.count // none is admitted after this
	t.mu.Unlock()
	if left == 0 {
		return
	}
	done := make(chan struct{})
	go func() {
		t.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}
