// Package report holds what happened in a run, and draws it as one HTML page.
package report

import (
	"fmt"
	"math/bits"
	"time"
)

// The verdicts of a checker.
const (
	Pass = "pass"
	Fail = "fail"
)

// Result is the outcome of a run, as --json prints it.
type Result struct {
	Name     string  `json:"name"`
	Story    string  `json:"story"`
	Passed   bool    `json:"passed"`
	Seed     uint64  `json:"seed"`
	Election string  `json:"election"`
	Seconds  float64 `json:"seconds"`
	// Operations counts the workloads' calls.
	Operations int64 `json:"operations"`
	// Failovers counts the times that another NameNode became active.
	Failovers int     `json:"failovers"`
	Faults    []Fault `json:"faults"`
	// LeftOut names the faults that this machine cannot inject, and why.
	LeftOut  []string          `json:"left_out,omitempty"`
	Checkers map[string]string `json:"checkers"`
	// Failures says why, for each checker that failed.
	Failures       map[string]string `json:"failures,omitempty"`
	LongestStallMs float64           `json:"longest_stall_ms"`
	Figures        []Figure          `json:"figures,omitempty"`
	// Stalls are the slowest of the workloads' calls, slowest first.
	Stalls []Stall `json:"stalls,omitempty"`
	// Report is the HTML page. After a failure, logs and data lie beside it.
	Report string `json:"report"`
	// Repeat is the command that runs it again.
	Repeat string `json:"repeat"`

	Timeline Timeline `json:"-"`
}

// Fault is something that the harness did to the cluster.
type Fault struct {
	Kind   string `json:"kind"`
	Target string `json:"target"`
	// At and Until are seconds into the run. Until is zero if it was never undone.
	At    float64 `json:"at"`
	Until float64 `json:"until,omitempty"`
}

// Stall is a call that took long.
type Stall struct {
	Op    string `json:"op"`
	Mount string `json:"mount"`
	// At is seconds into the run.
	At      float64 `json:"at"`
	Seconds float64 `json:"seconds"`
	// Cause is what accounts for most of it.
	Cause string `json:"cause"`
}

func (s Stall) String() string {
	return fmt.Sprintf("%s on %s took %.1f s from %.2f s: %s", s.Op, s.Mount, s.Seconds, s.At, s.Cause)
}

// Figure is something that a scenario measured.
type Figure struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	Unit  string  `json:"unit"`
}

// SlotWidth is the timeline's resolution.
const SlotWidth = 100 * time.Millisecond

// Timeline sums up the workloads' calls, in 24 bytes for each SlotWidth.
type Timeline struct {
	Slots []Slot
	// Latencies[i] counts the calls that took under 2^i ms, and no less than half that.
	Latencies [20]int64
	Terms     []Term
}

// Slot sums up the calls that returned in one SlotWidth.
type Slot struct {
	Calls, Bytes int64
	Slowest      time.Duration
}

// Term says that a NameNode was active from At seconds into the run.
type Term struct {
	Name  string
	Epoch uint64
	At    float64
}

// Add notes a call that returned at end, counted from the start of the run.
func (t *Timeline) Add(end, took time.Duration, bytes int) {
	i := int(end / SlotWidth)
	if i >= len(t.Slots) {
		t.Slots = append(t.Slots, make([]Slot, i+1-len(t.Slots))...)
	}
	t.Slots[i] = t.Slots[i].plus(Slot{1, int64(bytes), took})
	t.Latencies[min(bits.Len64(uint64(took.Milliseconds())), len(t.Latencies)-1)]++
}

func (s Slot) plus(o Slot) Slot {
	return Slot{s.Calls + o.Calls, s.Bytes + o.Bytes, max(s.Slowest, o.Slowest)}
}
