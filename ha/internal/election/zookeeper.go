package election

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// reconnectInterval spaces out attempts to open a session.
const reconnectInterval = 100 * time.Millisecond

// ZooKeeper is the election in ZooKeeper; see znodes for its layout.
type ZooKeeper struct {
	signal
	env     daemon.Env
	stop    context.CancelFunc
	running sync.WaitGroup
	link    atomic.Pointer[link]
}

// link is a session, or why there is none.
type link struct {
	*session
	err error
}

// OpenZooKeeper joins the election as env.Name, without waiting for a server.
func OpenZooKeeper(env daemon.Env) *ZooKeeper {
	ctx, stop := context.WithCancel(context.Background())
	z := &ZooKeeper{signal: newSignal(), env: env, stop: stop}
	z.setLink(nil, errConnecting)
	z.running.Go(func() { z.stayConnected(ctx) })
	return z
}

var errConnecting = errs.Unavailable.Errorf("it is connecting to ZooKeeper")

// Close implements Election.
func (z *ZooKeeper) Close() {
	z.stop()
	z.running.Wait()
}

func (z *ZooKeeper) setLink(s *session, err error) {
	z.link.Store(&link{s, err})
	z.raise()
}

func (z *ZooKeeper) stayConnected(ctx context.Context) {
	for ctx.Err() == nil {
		earliest := time.After(reconnectInterval)
		s, err := connect(ctx, z.env.Config, z.env.Network, z.raise)
		z.setLink(s, err)
		if err == nil {
			z.announce(s)
			select {
			case <-s.life.Done():
			case <-ctx.Done():
			}
			z.setLink(nil, errConnecting)
			z.running.Go(s.close) // it can take a second
		}
		select {
		case <-earliest:
		case <-ctx.Done():
		}
	}
}

func (z *ZooKeeper) announce(s *session) {
	granted := time.Duration(s.granted.Load()) * time.Millisecond
	z.env.Log.Info("connected to ZooKeeper", "server", s.socket.RemoteAddr().String(), "timeout", granted)
	if asked := z.env.Config.HA.SessionTimeout.Duration; granted > asked {
		z.env.Log.Warn("a lost host will take longer to fail over than configured: lower tickTime in zoo.cfg", "asked", asked, "granted", granted)
	}
}

// Look implements Election.
func (z *ZooKeeper) Look(ctx context.Context) (View, error) {
	return z.with(ctx, znodes.look)
}

// Swap implements Election.
func (z *ZooKeeper) Swap(ctx context.Context, from View, to State) (View, error) {
	return z.with(ctx, func(n znodes) (View, error) { return n.swap(from, to) })
}

func (z *ZooKeeper) with(ctx context.Context, do func(znodes) (View, error)) (View, error) {
	l := z.link.Load()
	if l.err != nil {
		return View{}, l.err
	}
	n := znodes{l.session, z.env.Config}
	view, err := call(ctx, l.session, func() (View, error) { return do(n) })
	return view, n.explain(err)
}

// once does one thing in a session of its own.
//
// A session that is lost gets a successor, as a ZKFC's does, once for each server. That
// goes for a lone server too: ZooKeeper 3.6.0 to 3.8.0 can sleep on a request until the
// next one comes (ZOOKEEPER-4537).
func once[T any](ctx context.Context, cfg *config.Config, network rpc.Network, do func(znodes) (T, error)) (T, error) {
	result, err := inSession(ctx, cfg, network, do)
	for left := len(cfg.HA.ZooKeeper.Servers()); left > 0 && errors.Is(err, errLost); left-- {
		result, err = inSession(ctx, cfg, network, do)
	}
	return result, err
}

func inSession[T any](ctx context.Context, cfg *config.Config, network rpc.Network, do func(znodes) (T, error)) (none T, err error) {
	s, err := connect(ctx, cfg, network, func() {})
	if err != nil {
		return none, err
	}
	defer s.close()
	n := znodes{s, cfg}
	result, err := call(ctx, s, func() (T, error) { return do(n) })
	return result, n.explain(err)
}

// ProbeZooKeeper checks that the election can be joined, and changes nothing.
func ProbeZooKeeper(ctx context.Context, cfg *config.Config, network rpc.Network) error {
	_, err := InspectZooKeeper(ctx, cfg, network)
	return err
}

// Inspection is what a server shows of the election.
type Inspection struct {
	// Granted is the session timeout that the server chose.
	Granted time.Duration
	// Open means that anyone may change the cluster's znode, or delete it.
	Open bool
}

// InspectZooKeeper is ProbeZooKeeper, and returns what it saw.
func InspectZooKeeper(ctx context.Context, cfg *config.Config, network rpc.Network) (Inspection, error) {
	return once(ctx, cfg, network, func(n znodes) (Inspection, error) {
		found := Inspection{Granted: time.Duration(n.granted.Load()) * time.Millisecond}
		_, stat, err := n.readParent()
		if err == nil && stat != nil {
			found.Open, err = n.isOpen(n.parent())
		}
		if err == nil && stat != nil && !found.Open {
			found.Open, err = n.isOpen(n.root())
		}
		return found, err
	})
}

// FormatZooKeeper leaves the nameservice's znode with no lock or breadcrumb and
// with the configured ACL. Unless forced, one that exists fails with errs.Exists.
func FormatZooKeeper(ctx context.Context, cfg *config.Config, network rpc.Network, force bool) error {
	if err := checkSecret(cfg, logins(cfg)); err != nil {
		return err
	}
	_, err := once(ctx, cfg, network, func(n znodes) (struct{}, error) {
		err := n.createParent()
		if errors.Is(err, errs.Exists) && force {
			err = n.reset()
		}
		return struct{}{}, err
	})
	return err
}
