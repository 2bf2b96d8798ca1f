package election

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

const (
	// contactLimit bounds the search for a server, and then each step of the handshake.
	contactLimit = 2 * time.Second
	// doubtAfter is how long a call takes before its server is compared with the others.
	doubtAfter = 50 * time.Millisecond
)

// session is one ZooKeeper session over one connection, and ends with it.
//
// It is never resumed. The library would do that one server at a time, with
// sleeps, and silently open another after expiry. A new session loses nothing,
// since it can take over the lock that the old one still holds.
type session struct {
	conn    *zk.Conn
	socket  net.Conn
	logins  []string
	events  <-chan zk.Event
	life    context.Context
	end     context.CancelFunc
	calls   sync.WaitGroup
	granted atomic.Int32 // the server's timeout, in milliseconds
	// watched holds the paths with a watch that has yet to fire.
	watched sync.Map
	// lost reports whether the server is silent while another serves.
	lost func(context.Context) bool
}

// errLost means that a session ended with its server, so another may succeed.
var errLost = errors.New("the server fell silent or hung up")

func unreachable(cfg *config.Config, cause error) error {
	if !errors.Is(cause, errLost) {
		cause = errors.New(cause.Error()) // it must not pass for the end of the caller's context
	}
	return errs.Unavailable.Errorf("cannot reach ZooKeeper at %s (%w): start it, or correct its address", strings.Join(cfg.HA.ZooKeeper.Servers(), ","), cause)
}

// connect opens a session, which calls changed whenever a watch fires.
func connect(ctx context.Context, cfg *config.Config, network rpc.Network, changed func()) (*session, error) {
	d, err := newDialer(cfg, network)
	if err != nil {
		return nil, err
	}
	servers := cfg.HA.ZooKeeper.Servers()
	socket, server, err := d.dialServing(ctx, servers)
	if err != nil {
		return nil, unreachable(cfg, err)
	}
	s := &session{socket: socket, logins: logins(cfg)}
	s.lost = func(ctx context.Context) bool { return d.lostAmong(ctx, server, servers) }
	s.life, s.end = context.WithCancel(context.Background())
	s.conn, s.events, err = zk.Connect(servers, cfg.HA.SessionTimeout.Duration,
		zk.WithHostProvider(&onlyOnce{}), zk.WithLogger(s),
		zk.WithDialer(func(string, string, time.Duration) (net.Conn, error) { return socket, nil }),
		zk.WithEventCallback(func(e zk.Event) {
			if e.Type != zk.EventSession {
				s.watched.Delete(e.Path)
				changed()
			} else if e.State == zk.StateDisconnected || e.State == zk.StateExpired {
				s.end()
			}
		}))
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	_, err = call(ctx, s, func() (string, error) {
		for _, login := range s.logins {
			if err := s.conn.AddAuth("digest", []byte(login)); err != nil {
				return "", err
			}
		}
		// This server may lag behind what the last one showed.
		return s.conn.Sync("/")
	})
	if err != nil {
		s.end()
		s.close()
		return nil, unreachable(cfg, err)
	}
	return s, nil
}

// call gives the library's calls a context and a time limit. It ends a session whose
// server is lost, as that may have gone with the host that is to be replaced.
func call[T any](ctx context.Context, s *session, do func() (T, error)) (none T, err error) {
	var result T
	done := make(chan error, 1)
	s.calls.Go(func() {
		var err error
		result, err = do()
		done <- err
	})
	waiting, stop := context.WithCancel(s.life)
	defer stop()
	s.calls.Go(func() {
		if pace.Sleep(waiting, doubtAfter) && s.lost(waiting) {
			s.end()
		}
	})
	select {
	case err := <-done:
		if !errors.Is(err, zk.ErrConnectionClosed) && !errors.Is(err, zk.ErrNoServer) {
			return result, err
		}
	case <-ctx.Done():
		return none, ctx.Err()
	case <-s.life.Done():
	case <-time.After(contactLimit):
	}
	s.end()
	return none, fmt.Errorf("%s: %w", s.socket.RemoteAddr(), errLost)
}

// close ends the session at the server too if it still can, freeing its lock.
func (s *session) close() {
	if s.life.Err() != nil {
		_ = s.socket.Close() // first, or a slow server would free a lock that the next session wants
	}
	s.conn.Close()
	_ = s.socket.Close()
	for range s.events { //nolint:revive // closed when the library's goroutines are gone
	}
	s.end()
	s.calls.Wait()
}

// watch makes sure of one watch on path. The library keeps every one until it fires.
func (s *session) watch(path string) error {
	if _, armed := s.watched.LoadOrStore(path, true); armed {
		return nil
	}
	_, _, _, err := s.conn.ExistsW(path)
	if err != nil {
		s.watched.Delete(path)
	}
	return err
}

// Printf implements zk.Logger. The library tells the granted timeout to nobody else.
func (s *session) Printf(format string, args ...any) {
	if strings.HasPrefix(format, "authenticated") {
		ms, _ := args[len(args)-1].(int32)
		s.granted.Store(ms)
	}
}

// onlyOnce is a zk.HostProvider that makes the library pause, and so notice
// that it is closed, before any second connection.
type onlyOnce struct{ used bool }

func (*onlyOnce) Init([]string) error { return nil }
func (*onlyOnce) Len() int            { return 1 }
func (*onlyOnce) Connected()          {}

func (o *onlyOnce) Next() (server string, pauseFirst bool) {
	pauseFirst, o.used = o.used, true
	return "", pauseFirst
}
