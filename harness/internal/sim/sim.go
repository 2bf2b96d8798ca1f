// Package sim runs a whole cluster in one process, under virtual time: the
// production JournalNodes, NameNodes, ZKFCs with the file election, DataNodes and
// clients, on a network and disks that are faulty by a seed.
//
// Run must be called inside a testing/synctest bubble, so only tests import this
// package. A seed fixes the cluster's shape, the links' delays, the data, and the
// sequence of choices of each worker and each lane of faults. Under harness/replay
// it also fixes the order in which goroutines run at one instant, the order of maps
// and the product's own random numbers, and so the whole history.
package sim

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/steadfs/steadfs/harness/internal/workload"
	"github.com/steadfs/steadfs/internal/base/pace"
)

// Options says what to run.
type Options struct {
	Seed uint64
	// Duration is the virtual time for which faults go on.
	Duration time.Duration
	// Storm trades load and the variety of faults for many more failovers.
	Storm bool
	// Dir gets the log and the history if the run fails.
	Dir string
}

// Result is what happened.
type Result struct {
	Operations, Faults, Failovers int
	// Fingerprint is a hash of the log and of every call.
	Fingerprint [sha256.Size]byte
	// Failures says why each checker that failed did so.
	Failures map[string]error
}

// patience is the virtual time in which anything that is tolerated must be over.
const patience = 2 * time.Minute

// run implements workload.Run.
type run struct {
	Options
	began   time.Time
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	log     *slog.Logger

	mu     sync.Mutex
	result Result
	lines  bytes.Buffer
}

// Run performs one seed.
func Run(options Options) Result { return perform(options, (*cluster).underFaults) }

// perform tells a story on a cluster that has started.
func perform(options Options, story func(*cluster)) Result {
	r := &run{Options: options, began: time.Now(), result: Result{Failures: map[string]error{}}}
	r.life, r.end = context.WithCancel(context.Background())
	r.log = slog.New(slog.NewTextHandler(r, nil))
	c := newCluster(r)
	r.Go(func() {
		defer r.end()
		c.start()
		story(c)
	})
	<-r.life.Done()
	c.stop()
	r.running.Wait()
	// A failure's message may name Dir, which differs from run to run.
	record := bytes.ReplaceAll(r.lines.Bytes(), []byte(r.Dir), nil)
	if c.history != nil {
		record = append(record, c.history.Lines()...)
	}
	r.result.Fingerprint = sha256.Sum256(record)
	if len(r.result.Failures) > 0 {
		_ = os.WriteFile(filepath.Join(r.Dir, "log"), r.lines.Bytes(), 0o644) // the verdict does not rest on the files
		if c.history != nil {
			_ = c.history.Save()
		}
	}
	return r.result
}

func (r *run) load() workload.Options {
	if r.Storm {
		return workload.Options{Pace: 2 * time.Second, Shelf: 2, LargestFile: 32 << 10, Dir: r.Dir}
	}
	return workload.Options{Pace: 150 * time.Millisecond, Shelf: 4, LargestFile: 1 << 20, Dir: r.Dir}
}

func (c *cluster) underFaults() {
	load := workload.Start(c.run, c.mounts(), c.load())
	c.history = load
	(&nemesis{cluster: c, load: load}).run()
	c.log.Info("the faults have stopped")
	// However hard the faults were, every workload gets something done.
	c.Sleep(20 * c.load().Pace)
	load.Stop()
	c.explainStalls()
	c.checkSound()
	c.judge.awaitWell()
	load.Judge(c.judge.mount())
	c.checkTidy()
}

// Write takes the log.
func (r *run) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lines.Write(p)
}

func (r *run) note(change func(*Result)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.result)
}

func (r *run) Dice(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(r.Seed, stream)) }
func (r *run) Elapsed() time.Duration        { return time.Since(r.began) }
func (r *run) Called(time.Time, int)         { r.note(func(r *Result) { r.Operations++ }) }

// Sleep ends the goroutine if the run ends first.
func (r *run) Sleep(d time.Duration) {
	if !pace.Sleep(r.life, d) {
		runtime.Goexit()
	}
}

func (r *run) Go(f func()) (wait func()) {
	done := make(chan struct{})
	r.running.Go(func() {
		defer close(done)
		f()
	})
	return func() {
		if <-done; r.life.Err() != nil {
			runtime.Goexit()
		}
	}
}

func (r *run) Check(checker string, failure error) {
	if failure == nil || r.life.Err() != nil {
		return
	}
	r.log.Error("FAIL", "checker", checker, "why", failure)
	r.note(func(r *Result) {
		if r.Failures[checker] == nil {
			r.Failures[checker] = failure
		}
	})
}

func (r *run) Expect(checker string, ok bool, format string, args ...any) {
	if !ok {
		r.Check(checker, fmt.Errorf(format, args...))
	}
}

// eventually polls until condition returns nil, or returns its last error.
func (r *run) eventually(condition func() error) error {
	for began := time.Now(); ; r.Sleep(min(10*time.Millisecond+time.Since(began)/4, time.Second)) {
		if err := condition(); err == nil || time.Since(began) > patience {
			return err
		}
	}
}

// await ends the run unless condition comes to return nil.
func (r *run) await(condition func() error) {
	if err := r.eventually(condition); err != nil {
		r.Check("recovers", err)
		r.end()
		runtime.Goexit()
	}
}

func between(dice *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(dice.Int64N(int64(most-least)+1))
}

func pick[T any](dice *rand.Rand, from ...T) T { return from[dice.IntN(len(from))] }
