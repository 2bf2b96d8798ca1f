// Package health watches a NameNode over a held connection.
//
// A crash breaks the connection and is seen at once. Silence is counted in
// ticks of the watcher's own clock, so time for which the watcher itself was
// starved or frozen is never held against the NameNode.
package health

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// State is one of HDFS's five health states.
type State string

// Only a Healthy NameNode stands for election.
const (
	Initializing  State = "INITIALIZING"
	Healthy       State = "SERVICE_HEALTHY"
	Unhealthy     State = "SERVICE_UNHEALTHY"
	NotResponding State = "SERVICE_NOT_RESPONDING"
	// MonitorFailed means that what answers is not a NameNode of this cluster.
	MonitorFailed State = "HEALTH_MONITOR_FAILED"
)

const (
	ticksPerTimeout = 12
	redialInterval  = 25 * time.Millisecond
	vacantRedial    = 500 * time.Millisecond
)

// Report is the latest news of a NameNode.
type Report struct {
	State State
	// Problem says why it is not healthy.
	Problem string
	// Answer is nil unless it is answering.
	Answer *wire.NameNodeState
	// Election is the highest number that it was ever seen to have obeyed.
	Election ids.Election
	// Silent means that it has said nothing for the whole timeout.
	Silent bool
	// Breaks counts the times that it has stopped being healthy, restarted, or
	// briefly lost touch with the journal.
	Breaks int
	// Resting means that it was shut down while it led, with failover-on-shutdown
	// off, and has yet to come back.
	Resting bool
}

// Pending reports whether the first probe has yet to end.
func (r Report) Pending() bool { return r.State == Initializing && r.Answer == nil }

// Serving reports whether the NameNode is active and well.
func (r Report) Serving() bool { return r.State == Healthy && r.Answer.GetActive() }

// Monitor watches one NameNode.
type Monitor struct {
	conn    rpc.Caller
	timeout time.Duration
	// OftenVacant, set before Run, spaces out attempts while nothing answers.
	OftenVacant bool
	latest      atomic.Pointer[Report]
}

// NewMonitor returns a monitor that allows so long a silence.
func NewMonitor(conn rpc.Caller, timeout time.Duration) *Monitor {
	m := &Monitor{conn: conn, timeout: timeout}
	m.latest.Store(&Report{State: Initializing, Problem: "it has not answered yet"})
	return m
}

// Report returns the latest news.
func (m *Monitor) Report() Report { return *m.latest.Load() }

// Run watches until ctx ends, and calls changed with each report that differs.
func (m *Monitor) Run(ctx context.Context, changed func(Report)) {
	redial := redialInterval
	if m.OftenVacant {
		redial = vacantRedial
	}
	for {
		last := m.Report()
		r := m.probe(ctx, last.Answer.GetVersion())
		if ctx.Err() != nil {
			return
		}
		r.Election = max(last.Election, ids.Election(r.Answer.GetElection()))
		// A new connection does not make a silent NameNode any less so.
		r.Silent = r.Silent || last.Silent && r.State == NotResponding
		r.Resting = r.Answer.GetShuttingDown() || last.Resting && (r.State == NotResponding || r.State == Initializing)
		// A restart or a lapse between two probes fails neither.
		broken := r.Answer.GetIncarnation() != last.Answer.GetIncarnation() || r.Answer.GetLapses() != last.Answer.GetLapses()
		if r.Breaks = last.Breaks; last.State == Healthy && (r.State != Healthy || broken) {
			r.Breaks++
		}
		m.latest.Store(&r)
		if r.State != last.State || r.Problem != last.Problem || r.Answer.GetVersion() != last.Answer.GetVersion() {
			changed(r)
		}
		if r.Answer == nil {
			select {
			case <-time.After(redial):
			case <-ctx.Done():
			}
		}
	}
}

func (m *Monitor) probe(ctx context.Context, version uint64) Report {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	hold, tick := min(pace.Beat, m.timeout/4), m.timeout/ticksPerTimeout
	result := make(chan Report, 1)
	go func() {
		result <- Judge(wire.Watch.Call(ctx, m.conn, &wire.WatchRequest{Version: version, HoldMs: uint32(hold.Milliseconds())}))
	}()
	timer := time.NewTimer(hold + tick)
	defer timer.Stop()
	for range ticksPerTimeout {
		select {
		case r := <-result:
			return r
		case <-timer.C:
			timer.Reset(tick)
		}
	}
	cancel()
	if r := <-result; r.Answer != nil {
		return r
	}
	return Report{State: NotResponding, Problem: fmt.Sprintf("it has been silent for %s", m.timeout), Silent: true}
}

// Judge turns the outcome of a wire.Watch into a report.
func Judge(answer *wire.NameNodeState, err error) Report {
	r := Report{Answer: answer, Problem: answer.GetProblem(), Election: ids.Election(answer.GetElection())}
	switch kind := errs.KindOf(err); {
	case kind == errs.WrongCluster || kind == errs.TooNew || kind == errs.Unsupported:
		r.State, r.Problem = MonitorFailed, err.Error()
	case err != nil:
		r.State, r.Problem = NotResponding, err.Error()
	case answer.Starting:
		r.State = Initializing
	case answer.Problem != "":
		r.State = Unhealthy
	default:
		r.State = Healthy
	}
	return r
}
