package workload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/steadfs/steadfs/client/vfs"
)

// call is one operation of a workload: a line of history.jsonl.
type call struct {
	Op    string `json:"op"`
	Mount string `json:"mount"`
	// Object is the directory or file. Calls on different objects are independent.
	Object string `json:"object"`
	// Name and To are names in a directory, by number.
	Name int `json:"name,omitempty"`
	To   int `json:"to,omitempty"`
	// Value is what it wrote, unlike any other call's. Got is what it read.
	Value int64 `json:"value,omitempty"`
	Got   int64 `json:"got,omitempty"`
	// Refusal is an answer that the object's state explains, such as EEXIST.
	Refusal string `json:"refusal,omitempty"`
	// Error is any other failure. The call may have taken effect.
	Error string `json:"error,omitempty"`
	// Void marks a call that is known to have changed nothing and learnt nothing.
	Void  bool          `json:"void,omitempty"`
	Bytes int           `json:"bytes,omitempty"`
	Start time.Duration `json:"start_ns"`
	End   time.Duration `json:"end_ns"`
}

// history is every call, and when each mount was a victim.
type history struct {
	t       Run
	options Options
	mounts  []*Mount

	mu       sync.Mutex
	calls    []*call
	excuses  []*excuse
	ailments []Ailment
}

// excuse is a time in which calls on a mount may fail.
type excuse struct {
	mount       string
	from, until time.Duration
}

// afterglow is how long a mount may take to learn what a fault has cost it.
const afterglow = 2 * time.Second

func (h *history) add(c *call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, c)
}

// Save writes the calls so far to history.jsonl in Options.Dir.
func (h *history) Save() error {
	return os.WriteFile(filepath.Join(h.options.Dir, "history.jsonl"), h.Lines(), 0o644)
}

// Lines is the calls so far, each as a line of JSON.
func (h *history) Lines() []byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	var lines bytes.Buffer
	for _, c := range h.calls {
		_ = json.NewEncoder(&lines).Encode(c) // a call always encodes
	}
	return lines.Bytes()
}

// of returns the calls with one of ops, by object.
func (h *history) of(ops ...string) map[string][]*call {
	h.mu.Lock()
	defer h.mu.Unlock()
	objects := map[string][]*call{}
	for _, c := range h.calls {
		if slices.Contains(ops, c.Op) && !c.Void {
			objects[c.Object] = append(objects[c.Object], c)
		}
	}
	return objects
}

// Excuse allows calls on mounts to fail, until end is called.
func (h *history) Excuse(mounts ...string) (end func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var added []*excuse
	for _, m := range mounts {
		added = append(added, &excuse{m, h.t.Elapsed(), math.MaxInt64})
	}
	h.excuses = append(h.excuses, added...)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, e := range added {
			e.until = h.t.Elapsed() + afterglow
			if slices.ContainsFunc(h.mounts, func(m *Mount) bool { return m.Name == e.mount && m.WriteBehind }) {
				e.until += vfs.LossEcho
			}
		}
	}
}

// excused reports whether a call's mount was a victim while it ran.
func (h *history) excused(c *call) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.excusedLocked(c)
}

func (h *history) excusedLocked(c *call) bool {
	return slices.ContainsFunc(h.excuses, func(e *excuse) bool { return e.mount == c.Mount && c.Start <= e.until && c.End >= e.from })
}

// unexcused describes the calls that failed although their mount was no victim.
func (h *history) unexcused() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	failed := slices.DeleteFunc(slices.Clone(h.calls), func(c *call) bool { return c.Error == "" || h.excusedLocked(c) })
	if len(failed) == 0 {
		return nil
	}
	c := failed[0]
	return fmt.Errorf("%d calls failed on mounts that were no victim; first %s of %s on %s, from %s to %s: %s", len(failed), c.Op, c.Object, c.Mount, c.Start, c.End, c.Error)
}

// checkLimit is how long porcupine may take over one object.
const checkLimit = 30 * time.Second

// linearizable checks each object's calls against a model, whose Step gets a
// *call as its input. It draws the first history that fails in dir.
func linearizable(model porcupine.Model, objects map[string][]*call, dir string) error {
	model.DescribeOperation = func(input, _ any) string {
		text, _ := json.Marshal(input)
		return string(text)
	}
	succeeded := false
	for _, object := range slices.Sorted(maps.Keys(objects)) {
		var history []porcupine.Operation
		clients := map[string]int{}
		for _, c := range objects[object] {
			if _, known := clients[c.Mount]; !known {
				clients[c.Mount] = len(clients)
			}
			op := porcupine.Operation{ClientId: clients[c.Mount], Input: c, Call: int64(c.Start), Return: int64(c.End)}
			if c.Error != "" {
				// It may take effect at any later time; after all others is as good as never.
				op.Return = math.MaxInt64
			}
			history, succeeded = append(history, op), succeeded || c.Error == "" && c.Value != 0
		}
		switch verdict, info := porcupine.CheckOperationsVerbose(model, history, checkLimit); verdict {
		case porcupine.Ok:
		case porcupine.Illegal:
			picture := filepath.Join(dir, object+".html")
			return errors.Join(fmt.Errorf("no order of the calls on %s explains their answers: see %s", object, picture), porcupine.VisualizePath(model, info, picture))
		default:
			return fmt.Errorf("inconclusive: the %d calls on %s took over %s to check", len(history), object, checkLimit)
		}
	}
	if !succeeded {
		return errors.New("inconclusive: no write succeeded")
	}
	return nil
}
