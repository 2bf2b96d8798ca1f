package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// maxExits bounds the other daemons whose exits one daemon remembers.
	maxExits = 256
	// exitLasts is well above the longest that a supervisor leaves between two starts.
	exitLasts = time.Minute
)

// HandleStatus answers wire.Status with what status says, and adds what is alike
// for every role: that the server cannot accept connections, and why other daemons
// have exited, which they are no longer there to say.
func HandleStatus(server *rpc.Server, status func(context.Context, *wire.Empty) (*wire.NodeStatus, error)) {
	known := exits{byName: map[string]exit{}}
	wire.NoteExit.Handle(server, known.note)
	wire.Status.Handle(server, func(ctx context.Context, r *wire.Empty) (*wire.NodeStatus, error) {
		s, err := status(ctx, r)
		if err != nil {
			return nil, err
		}
		if err := server.Trouble(); err != nil {
			s.Ready, s.Problem = false, WithCure(err).Error()
		}
		s.Problem, s.Exits = wire.Text(s.Problem), known.list()
		return s, nil
	})
}

// WithCure adds what to do about an error that a limit of the system causes.
func WithCure(err error) error {
	switch {
	case errors.Is(err, syscall.EMFILE):
		return fmt.Errorf("%w: raise its limit on open files (LimitNOFILE, or 'ulimit -n')", err)
	case errors.Is(err, syscall.ENFILE):
		return fmt.Errorf("%w: raise fs.file-max on its host", err)
	case errors.Is(err, syscall.ENOMEM):
		return fmt.Errorf("%w: free memory on its host", err)
	}
	return err
}

// exits is what supervisors have lately told this daemon.
type exits struct {
	mu     sync.Mutex
	byName map[string]exit
}

type exit struct {
	reason string
	heard  time.Time
}

func (e *exits) note(_ context.Context, r *wire.Exit) (*wire.Empty, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.expireLocked()
	name := wire.Text(r.Name)
	if _, known := e.byName[name]; !known && len(e.byName) >= maxExits {
		return nil, errs.Overloaded.Errorf("the exits of %d daemons are already noted", maxExits)
	}
	e.byName[name] = exit{wire.Text(r.Reason), time.Now()}
	return new(wire.Empty), nil
}

func (e *exits) list() (all []*wire.Exit) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.expireLocked()
	for name, x := range e.byName {
		all = append(all, &wire.Exit{Name: name, Reason: x.reason, AgeMs: time.Since(x.heard).Milliseconds()})
	}
	return all
}

func (e *exits) expireLocked() {
	maps.DeleteFunc(e.byName, func(_ string, x exit) bool { return time.Since(x.heard) > exitLasts })
}
