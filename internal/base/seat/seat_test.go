package seat

import (
	"context"
	"maps"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func setOf(processors ...int) (set unix.CPUSet) {
	for _, p := range processors {
		set.Set(p)
	}
	return set
}

func on(processors ...int) place { return place{setOf(processors...), unix.SCHED_NORMAL} }

// machine has three processors, and one process whose work is made up.
type machine struct {
	*testing.T
	mu     sync.Mutex
	has    place
	counts reading
	looks  int
}

func (m *machine) place() place {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.has
}

func (m *machine) move(from, to place) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.has.processors == from.processors {
		m.has.processors = to.processors
	}
	if m.has.policy == from.policy {
		m.has.policy = to.policy
	}
}

func (m *machine) look() reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.looks++
	return maps.Clone(m.counts)
}

// load is each processor's idle share and disk requests in half a step.
type load struct{ idle, requests [3]float64 }

var (
	oneQueue = [3]float64{5, 300, 0}
	roomy    = load{[3]float64{0.5, 0.5, 0.5}, oneQueue}
)

// work has the process commit under a load for long enough to choose again, and says where it should then be.
func (m *machine) work(what string, l load, playing []Part, want ...int) {
	m.Helper()
	for range 3 * glance / (step / 2) {
		m.mu.Lock()
		for p := range l.idle {
			u := m.counts[p]
			u.add(usage{l.idle[p], 1, l.requests[p]})
			m.counts[p] = u
		}
		m.mu.Unlock()
		for _, part := range playing {
			for range busyCommits {
				part.Count()
			}
		}
		synctest.Wait()
		time.Sleep(step / 2)
		synctest.Wait()
	}
	if got := m.place().processors; got != setOf(want...) {
		m.Errorf("%s: it has the processors %03b, want %v", what, got[0], want)
	}
}

func onMachine(t *testing.T, test func(*machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{T: t, has: on(0, 1, 2), counts: reading{}}
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { newWatcher(m.look, m).run(ctx) })
		synctest.Wait()
		test(m)
		cancel()
		running.Wait()
		if m.has.processors.Count() < 2 || m.has.policy == unix.SCHED_BATCH {
			t.Errorf("it ended on the processors %03b, with policy %d", m.has.processors[0], m.has.policy)
		}
	})
}

var syncing, leading = []Part{Syncs}, []Part{Leads}

func TestEachPartSitsOnItsSideOfTheDisk(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.work("syncing", roomy, syncing, 1)
		m.work("the interrupts have moved", load{roomy.idle, [3]float64{0, 0, 300}}, syncing, 2)
		m.work("a queue for each processor", load{roomy.idle, [3]float64{100, 300, 100}}, syncing, 0, 1, 2)
		m.work("hardly any requests", load{roomy.idle, [3]float64{0, 1, 0}}, syncing, 0, 1, 2)
		m.work("leading", roomy, leading, 0, 2)
		m.work("both", roomy, []Part{Syncs, Leads}, 0, 1, 2)
		m.work("syncing again", roomy, syncing, 1)
	})
}

func TestASeatIsLeftToOtherPrograms(t *testing.T) {
	onMachine(t, func(m *machine) {
		tight := load{[3]float64{0.5, 0.1, 0.5}, oneQueue}
		m.work("little room", tight, syncing, 0, 1, 2)
		m.work("room", roomy, syncing, 1)
		m.work("little room once seated", tight, syncing, 1)
		m.work("a full seat", load{[3]float64{1, 0, 1}, oneQueue}, syncing, 0, 1, 2)
		m.work("one of the rest is full", load{[3]float64{0, 0.5, 0.5}, oneQueue}, leading, 0, 2)
		m.work("the rest are full", load{[3]float64{0, 1, 0}, oneQueue}, leading, 0, 1, 2)
	})
}

func TestAnIdleProcessHasItsProcessorsAndDoesNotLook(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.work("syncing", roomy, syncing, 1)
		m.work("no commits", roomy, nil, 0, 1, 2)
		looks := m.looks
		if m.work("still none", roomy, nil, 0, 1, 2); m.looks != looks {
			t.Errorf("it looked %d times", m.looks-looks)
		}
	})
}

func TestATrickleOfCommitsTakesNoSeat(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.work("no commits", roomy, nil, 0, 1, 2)
		for commit := range 10 * busyCommits {
			Syncs.Count()
			if synctest.Wait(); m.place() != on(0, 1, 2) {
				t.Errorf("it sat down at commit %d", commit)
				return
			}
			time.Sleep(2 * step / busyCommits)
		}
	})
}

func TestAnOperatorsChoiceOfProcessorsHolds(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.work("syncing", roomy, syncing, 1)
		m.move(on(1), on(0, 2))
		m.work("kept from the disk's", roomy, syncing, 0, 2)
		m.work("no commits", roomy, nil, 0, 2)
		m.move(on(0, 2), on(1, 2))
		m.work("leading among two", roomy, leading, 2)
		m.work("no commits among two", roomy, nil, 1, 2)
	})
}

func TestOnlyASeatedClientsThreadsLetEachOtherFinish(t *testing.T) {
	onMachine(t, func(m *machine) {
		calling := []Part{Calls}
		expect := func(what string, policy int) {
			if got := m.place().policy; got != policy {
				t.Errorf("%s: policy %d, want %d", what, got, policy)
			}
		}
		m.work("leading", roomy, leading, 0, 2)
		expect("leading", unix.SCHED_NORMAL)
		m.work("calling", roomy, calling, 0, 2)
		expect("calling", unix.SCHED_BATCH)
		m.move(on(0, 2), on(0, 1))
		m.work("moved by an operator", roomy, nil, 0, 1)
		expect("moved by an operator", unix.SCHED_NORMAL)
		m.move(on(), place{policy: unix.SCHED_IDLE})
		m.work("calling at the lowest priority", roomy, calling, 0)
		expect("calling at the lowest priority", unix.SCHED_IDLE)
	})
}

func TestAChildStartsWithNoSeat(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.work("calling", roomy, []Part{Calls}, 0, 2)
		_ = Standing(func() error {
			if got := m.place(); got != on(0, 1, 2) {
				t.Errorf("a child would inherit %03b and policy %d", got.processors[0], got.policy)
			}
			return nil
		})
		m.work("calling again", roomy, []Part{Calls}, 0, 2)
	})
}

func TestEveryThreadMovesAndComesBack(t *testing.T) {
	given := threads{}.place()
	first := 0
	for !given.processors.IsSet(first) {
		first++
	}
	stop := make(chan struct{})
	var running sync.WaitGroup
	defer running.Wait()
	defer close(stop)
	seat := place{setOf(first), unix.SCHED_BATCH}
	for _, move := range [][2]place{{given, seat}, {seat, given}} {
		for range 8 { // each needs a thread, which inherits
			started := make(chan struct{})
			running.Go(func() {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				close(started)
				<-stop
			})
			<-started
		}
		all, err := os.ReadDir("/proc/self/task")
		if err != nil {
			t.Fatal(err)
		}
		threads{}.move(move[0], move[1])
		for _, thread := range all {
			id, _ := strconv.Atoi(thread.Name())
			if diff := cmp.Diff(move[1], placeOf(id), cmp.AllowUnexported(place{})); diff != "" {
				t.Errorf("thread %d (-want +got):\n%s", id, diff)
			}
		}
	}
}

func TestTheKernelsCountsAreRead(t *testing.T) {
	given, r := threads{}.place().processors, look()
	for processor := range 64 * len(given) {
		if given.IsSet(processor) && r[processor].idle <= 0 {
			t.Errorf("processor %d has never been idle: %+v", processor, r)
		}
	}
}
