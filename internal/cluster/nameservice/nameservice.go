// Package nameservice sends calls to whichever NameNode is active.
//
// It holds a watch on every NameNode and follows the one that serves under the
// highest epoch. A call is sent again whenever its NameNode fails or is
// superseded, so it must be idempotent or carry a wire.Call. A new active
// announces itself: no call sleeps between one NameNode and the next. It also
// keeps trying every place where a backup may be hosted, so it needs no NameNode
// to tell it of one.
//
// It also keeps its config's roster current, and remembered on disk, and has its certificate extended.
package nameservice

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	watchHold = 30 * time.Second
	// Redialling a NameNode that is down starts fast and slows to this.
	maxRedial = 100 * time.Millisecond
	// vacantRedial is for a backup's place, while some NameNode is active.
	vacantRedial = time.Second
	// crowdedPause spaces out calls to a NameNode that is refusing for load.
	crowdedPause = 10 * time.Millisecond
)

// Service is a cluster's NameNodes. It implements rpc.Caller.
type Service struct {
	name     string
	config   *config.Config
	endpoint rpc.Endpoint
	// redial is the longest pause before a NameNode that is down is tried again.
	redial  time.Duration
	members *config.Tracker[*member]
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	mu   sync.Mutex
	term *term
}

type member struct {
	name   ids.Node
	hosted bool
	conn   *rpc.Client
	state  *wire.NameNodeState // nil while it does not answer
	err    error
}

// term is one view of who is active; it ends when the view changes.
type term struct {
	active *member // nil if none
	epoch  ids.Epoch
	life   context.Context
	end    context.CancelFunc
}

// Connect starts watching the NameNodes, without waiting. Close it.
func Connect(cfg *config.Config, network rpc.Network) *Service {
	return connect(cfg.Learning(), network, maxRedial, slog.New(slog.DiscardHandler))
}

// Follow is Connect for a daemon that makes no calls, and so is in no hurry.
func Follow(cfg *config.Config, network rpc.Network, log *slog.Logger) (stop func()) {
	return connect(cfg, network, vacantRedial, log).Close
}

func connect(cfg *config.Config, network rpc.Network, redial time.Duration, log *slog.Logger) *Service {
	s := &Service{name: cfg.Nameservice, config: cfg, endpoint: cfg.Endpoint(network), redial: redial}
	s.life, s.end = context.WithCancel(context.Background())
	s.startTermLocked(nil, 0)
	s.members = config.Track(cfg, func(n config.NameNode) *member {
		return &member{name: n.Name, hosted: n.Host != "", conn: s.endpoint.Client(n.Address)}
	})
	s.running.Go(func() { s.members.Run(s.life, s.watch) })
	s.running.Go(func() { s.remember(log) })
	s.running.Go(s.search)
	if s.endpoint.Credentials != nil {
		s.running.Go(func() { s.extend(log) })
	}
	return s
}

// Close fails all calls and drops the connections.
func (s *Service) Close() {
	s.end()
	s.running.Wait()
}

func (s *Service) watch(ctx context.Context, m *member) {
	defer m.conn.Close()
	defer s.observe(m, nil, nil)
	answered := make(chan struct{}, 1)
	defer close(answered)
	s.running.Go(func() { s.listen(ctx, m, answered) })
	var version uint64
	pause := time.Millisecond
	for ctx.Err() == nil {
		state, err := wire.Watch.Call(ctx, m.conn, &wire.WatchRequest{Version: version, HoldMs: uint32(watchHold.Milliseconds())})
		t := s.observe(m, state, err)
		if version = state.GetVersion(); err == nil {
			select {
			case answered <- struct{}{}:
			default:
			}
			pause = time.Millisecond
			continue
		}
		wait, sooner := pause, ctx
		if m.hosted && t.active != nil {
			wait, sooner = vacantRedial, t.life
		}
		select {
		case <-time.After(wait):
		case <-sooner.Done():
		}
		pause = min(2*pause, s.redial)
	}
}

func (s *Service) observe(m *member, state *wire.NameNodeState, err error) *term {
	s.mu.Lock()
	defer s.mu.Unlock()
	m.state, m.err = state, err
	var active *member
	var epoch ids.Epoch
	for _, m := range s.members.All() {
		if m.state.GetActive() && ids.Epoch(m.state.Epoch) > epoch {
			active, epoch = m, ids.Epoch(m.state.Epoch)
		}
	}
	if active != s.term.active || epoch != s.term.epoch {
		s.term.end()
		s.startTermLocked(active, epoch)
	}
	return s.term
}

func (s *Service) startTermLocked(active *member, epoch ids.Epoch) {
	s.term = &term{active: active, epoch: epoch}
	s.term.life, s.term.end = context.WithCancel(s.life)
}

// Call waits for an active NameNode and for its answer, through any number of
// failovers. If ctx ends first the error is errs.Unavailable, says what each
// NameNode was doing, and wraps ctx's.
func (s *Service) Call(ctx context.Context, method string, request, reply proto.Message) error {
	for ctx.Err() == nil && s.life.Err() == nil {
		s.mu.Lock()
		t := s.term
		s.mu.Unlock()
		var again <-chan time.Time
		if t.active != nil {
			err := t.call(ctx, method, request, reply)
			if !worthResending(err) {
				return err
			}
			again = time.After(crowdedPause)
		}
		select {
		case <-t.life.Done():
		case <-again:
		case <-ctx.Done():
		}
	}
	if ctx.Err() == nil {
		return errs.Unavailable.Errorf("the connection to %s is closed", s.name)
	}
	return errs.Unavailable.Errorf("no answer from an active NameNode of %s (%s): %w", s.name, s.describe(), ctx.Err())
}

func (t *term) call(ctx context.Context, method string, request, reply proto.Message) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.life, cancel)()
	return t.active.conn.Call(ctx, method, request, reply)
}

func worthResending(err error) bool {
	switch errs.KindOf(err) {
	case errs.Unavailable, errs.NotActive, errs.Overloaded, errs.WrongCluster:
		return true
	default:
		return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	}
}

func (s *Service) describe() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var parts []string
	for _, m := range s.members.All() {
		var what string
		switch {
		case m.hosted && m.state == nil:
			continue
		case m.err != nil:
			what = m.err.Error()
		case m.state == nil:
			what = "silent"
		case m.state.Problem != "":
			what = m.state.Problem
		case m.state.Active:
			what = wire.StateActive
		default:
			what = wire.StateStandby
		}
		parts = append(parts, fmt.Sprintf("%s: %s", m.name, what))
	}
	return strings.Join(parts, "; ")
}
