// Package metadata is the NameNode: the namespace, sessions and leases, the block
// map, and checkpoints.
//
// Every NameNode applies the same committed journal records to a state of its
// own. One of them, told by its ZKFC, also writes the journal and serves clients.
// Being told decides nothing that matters for safety: a NameNode that has lost its
// epoch can commit nothing, and answers no read.
package metadata

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/admission"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/active"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/callbacks"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

// Option adjusts Run.
type Option func(*namenode)

// WhileActive runs work during each term of service. Its context ends with the term.
func WhileActive(work func(context.Context)) Option {
	return func(n *namenode) { n.whileActive = work }
}

// WithStateFS keeps the state on fs rather than on the real disk, for simulation.
func WithStateFS(fs vfs.FS) Option { return func(n *namenode) { n.fs = fs } }

type namenode struct {
	env         daemon.Env
	self        config.NameNode
	fs          vfs.FS
	whileActive func(context.Context)

	store   *store.Store
	journal *journal.Access
	blocks  *blockmap.Map
	clock   stopwatch.Stopwatch
	role    role
	health  health
	healing healing
	room    room
	images  images
	history callbacks.History
	// nameNodes has this one too.
	nameNodes *config.Tracker[*peer]
	running   sync.WaitGroup
}

// open is claim for a command, which cannot wait for the state to open as the daemon
// does. A damaged state is let through, for the commands that replace it.
func open(env daemon.Env, options ...Option) (n *namenode, closeAll func() error, err error) {
	if n, closeAll, err = claim(env, options...); err != nil {
		return nil, nil, err
	}
	if err := n.store.Closed(); err != nil && n.store.Damage() == nil {
		return nil, nil, errors.Join(err, closeAll())
	}
	return n, closeAll, nil
}

// claim takes the NameNode's directory, and opens its state if it can.
func claim(env daemon.Env, options ...Option) (n *namenode, closeAll func() error, err error) {
	env.Config = env.Config.Learning()
	n = &namenode{env: env, fs: vfs.Default}
	for _, option := range options {
		option(n)
	}
	for _, nn := range env.Config.Members() {
		if nn.Name == env.Name {
			n.self = nn
		}
	}
	n.nameNodes = config.Track(env.Config, func(nn config.NameNode) *peer {
		return &peer{name: nn.Name, hosted: nn.Host != "", conn: env.Endpoint().Client(nn.Address)}
	})
	if n.self.Name == "" {
		return nil, nil, fmt.Errorf("the config file has no NameNode named %q", env.Name)
	}
	release, err := env.Claim(config.RoleNameNode, n.self.Dir, store.Format)
	if err != nil {
		return nil, nil, err
	}
	if err = n.room.init(env.Disk, n.self.Dir); err == nil {
		n.store, err = store.Open(store.WithReserve(n.fs, n.room.ballast, n.room.size), n.self.Dir, env.Log, func(format uint32) error {
			return disk.Raise(env.Disk, n.self.Dir, int(format))
		})
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return n, func() error {
		defer release()
		for _, p := range n.peers() {
			p.conn.Close()
		}
		return n.store.Close()
	}, nil
}

// Run is the NameNode daemon. It starts as a standby.
func Run(ctx context.Context, env daemon.Env, options ...Option) (err error) {
	n, closeAll, err := claim(env, options...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeAll()) }()
	listener, err := env.Network.Listen(n.self.Address)
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w; stop what uses it, or change the address in the config file", n.self.Address, err)
	}
	n.readRoster()
	env = n.env.Current()
	n.journal = journal.Attach(env)
	defer n.journal.Close()
	told := ctx
	ctx, stop := context.WithCancelCause(context.WithoutCancel(told))
	defer stop(nil)
	n.clock.Wind(stopwatch.Period(env.Config))
	n.blocks = blockmap.New(env.Config, &n.clock, env.Log)
	n.role.init(ctx)
	n.running.Go(func() { stop(n.awaitEnd(told)) })
	defer n.images.close()

	server := env.Endpoint().Server(env.Log)
	active.Register(server, n.role.term.Load)
	daemon.HandleStatus(server, n.status)
	env.ServeRoster(server, func() bool { return n.role.term.Load() != nil })
	wire.Watch.Handle(server, n.role.watch)
	wire.Transition.Handle(server, n.role.transition)
	wire.Retire.Handle(server, n.role.retire)
	n.journal.Serve(server)
	admission.Serve(server, env)
	wire.Audit.Handle(server, n.audit)
	wire.ReadImage.Handle(server, n.readImage)
	wire.Heartbeat.Handle(server, func(ctx context.Context, r *wire.HeartbeatRequest) (*wire.HeartbeatReply, error) {
		return n.blocks.Heartbeat(rpc.Connection(ctx), r)
	})
	env.Log.Info("the NameNode is starting", "address", n.self.Address, "txid", n.store.Applied())
	for _, work := range []func(context.Context){n.obey, n.monitor, n.probeDisk, n.checkpoint, n.hearPeers, n.verify, n.followMembers, n.keepPeers, n.store.KeepWarm} {
		n.running.Go(func() { work(ctx) })
	}
	server.Serve(ctx, listener)
	_, led := n.role.orders()
	if n.running.Wait(); led && len(n.peers()) > 0 {
		time.Sleep(lastWords) // the successor's syncs may share the disk, and clients wait for those
	}
	n.lastCheckpoint(ctx)
	if cause := context.Cause(ctx); errors.Is(cause, ErrRetired) {
		return cause
	}
	return nil
}

// ErrRetired is what Run returns when the cluster has told the NameNode that it
// is not wanted. It should not be restarted unasked.
var ErrRetired = errors.New("the NameNode has been retired")

// lastWords is how long a NameNode stays, for what it has just said to be heard.
const lastWords = 250 * time.Millisecond

// awaitEnd returns when the NameNode should stop, with ErrRetired or nil.
func (n *namenode) awaitEnd(told context.Context) error {
	select {
	case <-n.role.retired:
		n.env.Log.Info("retired")
		time.Sleep(lastWords)
		return ErrRetired
	case <-told.Done():
	}
	if _, leading := n.role.orders(); leading && !n.env.Config.HA.FailsOverOnShutdown() {
		n.role.edit(func(s *wire.NameNodeState) { s.ShuttingDown = true })
		time.Sleep(lastWords)
	}
	return nil
}

func (n *namenode) status(context.Context, *wire.Empty) (*wire.NodeStatus, error) {
	state, _ := n.role.current()
	status := n.env.Status(config.RoleNameNode, n.self.Dir)
	status.State, status.Ready, status.Problem = wire.StateStandby, state.Problem == "", state.Problem
	if caveat := n.health.caveat.Load(); status.Ready && caveat != nil {
		status.Problem = *caveat
	}
	status.Damaged, status.Full = n.store.Damage() != nil || n.store.Closed() != nil, n.room.isFull()
	if state.Active {
		status.State = wire.StateActive
	}
	status.Epoch = uint64(max(ids.Epoch(state.Epoch), ids.Epoch(n.health.epoch.Load())))
	status.Txid, status.Checkpoint = uint64(n.store.Applied()), uint64(n.store.Durable())
	return status, nil
}
