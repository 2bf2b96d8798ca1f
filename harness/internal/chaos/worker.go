package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

// worker makes one call at a time through one mount.
type worker struct {
	*history
	mount *rig.Node
	dice  *rand.Rand
}

const (
	// pace leaves the cluster processor time in which to heal.
	pace = 2 * time.Millisecond
	// errorPause keeps a dead mount from filling the history.
	errorPause = 100 * time.Millisecond
)

func (w *worker) repeat(ctx context.Context, load workload) {
	for ctx.Err() == nil {
		load.step(w)
		w.t.Sleep(pace)
	}
}

// directory is the work directory, through one life of a mount. A path could
// instead lead below the mount point while it is being mounted again.
type directory int

func (d directory) open(name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(int(d), name, flags|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// do records a call that act makes, and reports whether it had no error. The call
// is void until act says otherwise, just before it may change or learn something.
func (w *worker) do(c *call, act func(directory) error) bool {
	began := time.Now()
	c.Mount, c.Void, c.Start = w.mount.Name, true, w.t.Elapsed()
	fd, err := unix.Open(w.mount.Path(workDir), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(act(directory(fd)), unix.Close(fd))
	}
	if c.End = w.t.Elapsed(); err == nil {
		w.t.Called(began, c.Bytes)
		w.add(c)
		return true
	}
	c.Error = err.Error()
	w.add(c)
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
