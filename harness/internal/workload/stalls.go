package workload

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/steadfs/steadfs/harness/internal/report"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// longCall is the time from which a call is given a cause, and maxStalls bounds those reported.
	longCall  = time.Second
	maxStalls = 100
	// livenessLimit is how long a call may go on waiting while all that it needs is well.
	livenessLimit = 2 * time.Second
)

// Roles of an Ailment, beside those of package config.
const (
	// Everything is for a fault that leaves no cluster to speak of.
	Everything = "everything"
	// Election is for a fault that prevents failovers.
	Election = "election"
	// Machine is for a time in which the computer under the whole run stood still.
	Machine = "machine"
)

// Ailment is a fault, from its injection until its victim is well again.
type Ailment struct {
	Kind, Node, Role string
	// Total means that the victim does nothing at all, so that a NameNode must be replaced.
	Total bool
	// WriteBehind is set by Ail, for a mount that has it.
	WriteBehind bool
	From, Until time.Duration
}

// Ail records an ailment that is over.
func (h *history) Ail(a Ailment) {
	h.mu.Lock()
	defer h.mu.Unlock()
	a.WriteBehind = slices.ContainsFunc(h.mounts, func(m *Mount) bool { return m.WriteBehind && (m.Name == a.Node || a.Role == Everything) })
	h.ailments = append(h.ailments, a)
}

// Timing is what, besides the ailments, decides how long calls may wait.
type Timing struct {
	// Epochs says when each began to be served.
	Epochs []time.Duration
	// Failover is the longest timeout that a failover waits for.
	Failover time.Duration
	// SoftLimit is for how long, within one epoch, a silent session keeps a lock or lease.
	SoftLimit time.Duration
	// pace is the workloads' own.
	pace time.Duration
}

// TimingOf is the Timing of a cluster.
func TimingOf(cfg *config.Config, epochs []time.Duration) Timing {
	timing := Timing{Epochs: epochs, Failover: cfg.HA.SessionTimeout.Duration, SoftLimit: cfg.Leases.SoftLimit.Duration}
	if len(cfg.NameNodes) == 1 {
		timing.Failover = math.MaxInt32 * time.Second
	}
	return timing
}

// Explain gives the long calls their causes, slowest first, and the verdict on liveness.
func (h *history) Explain(timing Timing) []report.Stall {
	h.mu.Lock()
	defer h.mu.Unlock()
	timing.pace = h.options.Pace
	slices.SortStableFunc(h.ailments, func(a, b Ailment) int { return cmp.Compare(a.From, b.From) })
	stalls, err := explain(h.calls, h.ailments, timing)
	h.t.Check("liveness", err)
	return stalls
}

// hindrance is a time in which a call may have to wait.
type hindrance struct {
	cause       string
	from, until time.Duration
}

func explain(calls []*call, ailments []Ailment, timing Timing) (stalls []report.Stall, failure error) {
	var worst time.Duration
	for _, c := range calls {
		if c.End-c.Start < longCall {
			continue
		}
		hindrances := hindrancesOf(c, ailments, timing)
		s := report.Stall{Op: c.Op, Mount: c.Mount, At: c.Start.Seconds(), Seconds: (c.End - c.Start).Seconds(), Cause: causeOf(c, hindrances, ailments)}
		stalls = append(stalls, s)
		limit := livenessLimit
		if c.Op == opRead || c.Op == opSwap {
			limit += 3 * timing.pace / 2 // each of three mounts may pause for half a pace under the lock
		}
		if from, lasted := longestUnhindered(c, hindrances); lasted > max(limit, worst) {
			worst, failure = lasted, fmt.Errorf("all that it needs was well for %.1f s from %.2f s, and yet %s", lasted.Seconds(), from.Seconds(), s)
		}
	}
	slices.SortStableFunc(stalls, func(a, b report.Stall) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return stalls[:min(len(stalls), maxStalls)], failure
}

// hindrancesOf lists those that overlap a call, in order. A minority of JournalNodes,
// two DataNodes, a ZKFC and the election are never one, each by itself.
func hindrancesOf(c *call, ailments []Ailment, timing Timing) (all []hindrance) {
	add := func(from, until time.Duration, format string, args ...any) {
		if from, until = max(from, c.Start), min(until, c.End); from < until {
			all = append(all, hindrance{fmt.Sprintf(format, args...), from, until})
		}
	}
	// Any other call may need a lease or a lock, if only on its directory.
	looks := slices.Contains([]string{opLookup, opList, opStat, opGetXattr, opInspect, opReadFile}, c.Op)
	for _, a := range ailments {
		switch {
		case a.Role == Everything || a.Role == Machine:
			add(a.From, a.Until, "%s", a.Kind)
		case a.Role == config.RoleMount && a.Node == c.Mount:
			add(a.From, a.Until, "%s of its own mount", a.Kind)
		case a.Role == config.RoleNameNode && a.Total:
			end, besides := timing.replaced(a, ailments)
			if besides == "" { // without the election, even one that is back cannot lead again
				end = min(a.Until, end)
			}
			add(a.From, end, "the failover after %s of %s%s", a.Kind, a.Node, besides)
		case a.Role == config.RoleNameNode:
			add(a.From, a.Until, "%s of %s", a.Kind, a.Node)
		}
		for _, began := range timing.Epochs { // a new active waits for a mount that may hold callbacks and is silent
			if a.Role == config.RoleMount && a.From <= began && began < a.Until {
				add(began, began+wire.CallbackTerm, "a new epoch during %s of %s", a.Kind, a.Node)
			}
		}
		if (a.Role == config.RoleMount || a.Role == Everything) && (!looks || a.WriteBehind) {
			add(a.From, timing.forfeited(a, ailments), "a lock or lease kept through %s of %s", a.Kind, a.Node)
		}
	}
	slices.SortStableFunc(all, func(a, b hindrance) int { return cmp.Compare(a.from, b.from) })
	return all
}

// replaced is when every timeout has had its time to depose a NameNode, and what put that off.
func (t Timing) replaced(a Ailment, ailments []Ailment) (end time.Duration, besides string) {
	end = a.From + t.Failover
	for _, other := range ailments {
		if other.Role == Election && other.From < end && other.Until > a.From {
			end, besides = max(end, other.Until+t.Failover), fmt.Sprintf(", with %s of %s", other.Kind, other.Node)
		}
	}
	return end, besides
}

// forfeited is when a session that has died in an ailment must have lost what others
// want. Its clock starts again with each epoch, and may stop while a NameNode ails.
func (t Timing) forfeited(a Ailment, ailments []Ailment) time.Duration {
	after := func(start time.Duration) time.Duration {
		end := start + t.SoftLimit
		for _, other := range ailments {
			if stops := other.Role == config.RoleNameNode || other.Role == Everything; stops && other.From < end && other.Until > start {
				end += other.Until - max(other.From, start)
			}
		}
		return end
	}
	end := after(a.Until)
	for _, began := range t.Epochs {
		if began > a.Until && began < end+t.Failover {
			end = after(began)
		}
	}
	return end
}

func longestUnhindered(c *call, hindrances []hindrance) (from, lasted time.Duration) {
	free := c.Start
	for _, h := range append(hindrances, hindrance{from: c.End}) {
		if h.from-free > lasted {
			from, lasted = free, h.from-free
		}
		free = max(free, h.until)
	}
	return from, lasted
}

// causeOf names the hindrance that covers most of a call, if that is a quarter of it
// or more. Otherwise it names the ailment that does, which should have been ridden out.
func causeOf(c *call, hindrances []hindrance, ailments []Ailment) string {
	cause, longest := "no fault", time.Duration(0)
	for _, h := range hindrances {
		if h.until-h.from > longest {
			cause, longest = h.cause, h.until-h.from
		}
	}
	if longest >= (c.End-c.Start)/4 {
		return cause
	}
	for _, a := range ailments {
		if overlap := min(a.Until, c.End) - max(a.From, c.Start); overlap > longest {
			cause, longest = fmt.Sprintf("perhaps %s of %s", a.Kind, a.Node), overlap
		}
	}
	return cause
}
