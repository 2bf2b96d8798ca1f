package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// worker makes one call at a time through one mount.
type worker struct {
	*history
	mount *Mount
	dice  *rand.Rand
}

// errorPause keeps a dead mount from filling the history.
const errorPause = 100 * time.Millisecond

func (w *worker) repeat(ctx context.Context, step func(*worker)) {
	for ctx.Err() == nil {
		step(w)
		w.t.Sleep(time.Duration(w.dice.Int64N(2 * int64(w.options.Pace))))
	}
}

// do records a call that act makes, and reports whether it had no error. The call
// is void until act says otherwise, just before it may change or learn something.
func (w *worker) do(c *call, act func(Directory) error) bool {
	began := time.Now()
	c.Mount, c.Void, c.Start = w.mount.Name, true, w.t.Elapsed()
	d, err := w.mount.Enter()
	if err == nil {
		// Builds alone leave calls unsynced, as the other checkers count on what has returned.
		if err = act(d); err == nil && w.mount.WriteBehind && c.Op != opBuild {
			err = d.Sync()
		}
		err = errors.Join(err, d.Close())
	}
	if c.End = w.t.Elapsed(); err == nil {
		w.t.Called(began, c.Bytes)
		w.add(c)
		return true
	}
	c.Error = err.Error()
	w.add(c)
	// A change recalls nothing from its own mount. If that dies under it, the kernel's old copy stays until
	// its timeout, though other mounts may have seen the change. In a real power cut nobody could read it.
	if !c.Void && errors.Is(err, syscall.ECONNABORTED) {
		w.t.Sleep(wire.CallbackTerm)
	}
	w.t.Sleep(errorPause)
	return false
}

// rota moves a workload on to a new object every so often, as the time to check
// a history grows quickly with its length.
type rota struct{ last atomic.Int64 }

const callsPerObject = 300

// next returns a value that no other call has, and the object for it.
func (r *rota) next(prefix string) (value int64, object string) {
	value = r.last.Add(1)
	return value, fmt.Sprintf("%s-%04d", prefix, value/callsPerObject)
}
