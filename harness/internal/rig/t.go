// Package rig is what scenarios are written with: real processes and mounts,
// the faults that can befall them, and checks of what they did.
//
// A scenario is a function of a *T, which works like testing.T: a method that
// cannot do its job fails the run and ends its goroutine, so stories need no
// error handling. A scenario starts goroutines only with T.Go, and processes
// only through T, never with os/exec (see package launch). It may use files on
// a mount directly. It cleans up nothing: the run's end does.
package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/steadfs/steadfs/harness/internal/launch"
	"github.com/steadfs/steadfs/harness/internal/report"
)

// storyChecker is the checker that fails when a scenario cannot go on.
const storyChecker = "story"

// T is one run. It is safe for concurrent use.
type T struct {
	// Dir holds the run's files, and is kept if it fails.
	Dir string
	// Binary is the steadfs under test.
	Binary   string
	Seed     uint64
	Election string
	Policy   string

	ctx      context.Context
	stop     context.CancelCauseFunc
	began    time.Time
	launcher *launch.Launcher
	running  sync.WaitGroup

	mu       sync.Mutex
	progress io.Writer
	result   *report.Result
	// over is set when the verdict is in; tearing down then fails nothing.
	over    bool
	counter int
}

// Context ends with the run.
func (t *T) Context() context.Context { return t.ctx }

// Dice returns random numbers that depend only on the seed and on stream.
func (t *T) Dice(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(t.Seed, stream)) }

// Elapsed is the time since the run began.
func (t *T) Elapsed() time.Duration { return time.Since(t.began) }

// note changes the result, unless the verdict is in.
func (t *T) note(change func(*report.Result)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.over {
		change(t.result)
	}
}

// Step tells the user what happens next.
func (t *T) Step(format string, args ...any) {
	t.note(func(*report.Result) {
		fmt.Fprintf(t.progress, "%7.2fs  %s\n", t.Elapsed().Seconds(), fmt.Sprintf(format, args...))
	})
}

// Check gives a checker's verdict, and carries on. One failure fails it for good.
func (t *T) Check(checker string, failure error) {
	if t.ctx.Err() == nil {
		t.judge(checker, failure)
	}
}

func (t *T) judge(checker string, failure error) {
	if failure != nil {
		t.Step("FAIL %s: %v", checker, failure)
	}
	t.note(func(r *report.Result) {
		switch {
		case r.Checkers[checker] == report.Fail:
		case failure != nil:
			r.Checkers[checker], r.Failures[checker] = report.Fail, failure.Error()
		default:
			r.Checkers[checker] = report.Pass
		}
	})
}

// Expect is Check for a condition; the message says what is wrong if it is false.
func (t *T) Expect(checker string, ok bool, format string, args ...any) {
	var failure error
	if !ok {
		failure = fmt.Errorf(format, args...)
	}
	t.Check(checker, failure)
}

// Fatalf fails the run and ends it.
func (t *T) Fatalf(format string, args ...any) {
	t.stop(fmt.Errorf(format, args...))
	runtime.Goexit()
}

// Must ends the run unless err is nil.
func (t *T) Must(err error) {
	if err != nil {
		_, file, line, _ := runtime.Caller(1)
		t.Fatalf("%s:%d: %w", filepath.Base(file), line, err)
	}
}

// Go runs f in the background, and returns a function that waits for it.
func (t *T) Go(f func()) (wait func()) {
	done := make(chan struct{})
	t.running.Add(1)
	go func() {
		defer t.running.Done()
		defer close(done)
		defer func() {
			if p := recover(); p != nil {
				t.stop(fmt.Errorf("panic: %v\n%s", p, debug.Stack()))
			}
		}()
		f()
	}()
	return func() { t.wait(done) }
}

// wait returns when done is closed, unless the run has ended.
func (t *T) wait(done <-chan struct{}) {
	select {
	case <-done:
	case <-t.ctx.Done():
	}
	if t.ctx.Err() != nil {
		runtime.Goexit()
	}
}

// Sleep lets a fault last. To wait for something to happen, use Await.
func (t *T) Sleep(d time.Duration) {
	ctx, cancel := context.WithTimeout(t.ctx, d)
	defer cancel()
	t.wait(ctx.Done())
}

// Patience is how long the rig waits for what should take a second or two.
const Patience = 30 * time.Second

// Eventually polls until condition returns nil, or returns its last error after limit.
func (t *T) Eventually(limit time.Duration, condition func() error) error {
	for began := time.Now(); ; t.Sleep(min(5*time.Millisecond+time.Since(began)/20, 250*time.Millisecond)) {
		err := condition()
		if err == nil {
			return nil
		}
		if time.Since(began) > limit {
			return fmt.Errorf("after %s: %w", limit, err)
		}
	}
}

// Await ends the run unless condition comes true within Patience.
func (t *T) Await(what string, condition func() bool) {
	err := t.Eventually(Patience, func() error {
		if condition() {
			return nil
		}
		return errors.New("still waiting for " + what)
	})
	if err != nil {
		t.Fatalf("%w", err)
	}
}

// Called notes a workload's call, which has just returned, for the report.
func (t *T) Called(began time.Time, bytes int) {
	took := time.Since(began)
	t.note(func(r *report.Result) {
		r.Operations++
		r.LongestStallMs = max(r.LongestStallMs, float64(took.Microseconds())/1000)
		r.Timeline.Add(t.Elapsed(), took, bytes)
	})
}

// Measure reports a figure.
func (t *T) Measure(name string, value float64, unit string) {
	t.Step("%s: %.4g %s", name, value, unit)
	t.note(func(r *report.Result) {
		r.Figures = append(r.Figures, report.Figure{Name: name, Value: value, Unit: unit})
	})
}

// Fault reports a fault, and returns a function that reports its end. The rig's
// own faults report themselves.
func (t *T) Fault(kind, target string) (ended func()) {
	t.Step("%s %s", kind, target)
	var i int
	t.note(func(r *report.Result) {
		i, r.Faults = len(r.Faults), append(r.Faults, report.Fault{Kind: kind, Target: target, At: t.seconds()})
	})
	return sync.OnceFunc(func() { t.note(func(r *report.Result) { r.Faults[i].Until = t.seconds() }) })
}

func (t *T) seconds() float64 { return float64(t.Elapsed().Milliseconds()) / 1000 }

// LeaveOut reports that a fault cannot be injected here.
func (t *T) LeaveOut(fault string, why error) {
	t.Step("leaving out %s, as %v", fault, why)
	t.note(func(r *report.Result) { r.LeftOut = append(r.LeftOut, fmt.Sprintf("%s: %v", fault, why)) })
}

// Failovers counts the times so far that another NameNode became active.
func (t *T) Failovers() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.result.Failovers
}

// Failed reports whether any checker has failed so far.
func (t *T) Failed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.result.Failures) > 0
}

// NewDir makes an empty directory in Dir, with a name that starts with prefix.
func (t *T) NewDir(prefix string) string {
	path := filepath.Join(t.Dir, fmt.Sprintf("%s%d", prefix, t.next()))
	t.Must(os.Mkdir(path, 0o755))
	return path
}

func (t *T) next() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counter++
	return t.counter
}
