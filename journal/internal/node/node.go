// Package node is the JournalNode daemon.
//
// Promises and appends take turns at the disk; nothing else waits for them. A
// disk error closes the log, and the node answers only Status until it has
// opened the log again. A full disk does not: appends then wait for a trim.
package node

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/store"
	"github.com/steadfs/steadfs/journal/internal/witness"
)

const (
	reopenAfter = time.Second
	// tendEvery is how soon the node notices that its disk has been filled or freed.
	tendEvery = time.Second
	// A segment of the largest size has room for the largest batch.
	minSegment, maxSegment = 16 << 10, 5 << 20
)

type node struct {
	env    daemon.Env
	dir    string
	failed chan struct{}
	// owned says whether dir is still this node's. No answer goes out without it.
	owned func() error
	// alone means that nothing could rebuild its log, so a damaged one is not served.
	alone   bool
	trial   daemon.Trial
	witness *witness.Witness
	hearing hearing
	quiet   quiet

	turn chan struct{} // held while changing the log
	goal goal          // guarded by turn

	mu      sync.Mutex
	log     *store.Log // nil while problem is set
	problem error
	loss    uint64
	// vouched means that a writer has matched the log since it was opened.
	vouched bool
	// rolledBack is the evidence that the log is an old copy, until it is rebuilt.
	rolledBack error
}

// Run serves the JournalNode env.Name until ctx ends.
func Run(ctx context.Context, env daemon.Env) error {
	i := slices.IndexFunc(env.Config.JournalNodes, func(n config.JournalNode) bool { return n.Name == env.Name })
	if i < 0 {
		return errs.Invalid.Errorf("the config file has no JournalNode named %q", env.Name)
	}
	self := env.Config.JournalNodes[i]
	release, err := env.Claim(config.RoleJournalNode, self.Dir, store.Format)
	if err != nil {
		return err
	}
	defer release()
	listener, err := env.Network.Listen(self.Address)
	if err != nil {
		return err
	}
	n := newNode(env, self.Dir)
	n.witness.Load(env.Disk, self.Dir)
	server := env.Endpoint().Server(env.Log)
	daemon.HandleStatus(server, n.status)
	env.ServeRoster(server, nil)
	n.handle(server)

	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	serving.Go(func() { server.Serve(ctx, listener) })
	serving.Go(func() { n.trial.Run(ctx, trialEvery, n.tryDisk) })
	serving.Go(func() { n.witness.Keep(ctx, env.Disk, self.Dir) })
	return n.keepOpen(ctx)
}

func newNode(env daemon.Env, dir string) *node {
	return &node{
		env: env, dir: dir, owned: func() error { return nil }, failed: make(chan struct{}, 1), turn: make(chan struct{}, 1),
		problem: errors.New("still reading its log"), witness: witness.New(), hearing: hearing{leaders: map[string]*leader{}},
		quiet: quiet{since: time.Now()},
	}
}

func (n *node) handle(server *rpc.Server) {
	protocol.GetState.Handle(server, n.getState)
	protocol.Promise.Handle(server, n.promise)
	protocol.Read.Handle(server, n.read)
	server.HandleChannel(protocol.AppendChannel, n.serveAppends)
	protocol.Listen.Handle(server, n.listen)
	server.HandleChannel(protocol.BeatChannel, n.serveBeats)
}

func (n *node) open() (*store.Log, error) {
	// Trimming goes by whole segments, so they are small beside what is kept.
	size := int(min(max(n.env.Config.Current().Journal.Keep/8, minSegment), maxSegment)) &^ 4095
	log, err := store.Open(n.env.Disk, n.dir, store.Options{SegmentSize: size, Recycle: !n.alone})
	switch {
	case err != nil:
		return nil, err
	case n.alone:
		err = log.Damage()
	case n.evidence() != nil && log.State().Counts():
		err = log.MarkLost()
	}
	if err != nil {
		log.Close()
		return nil, err
	}
	return log, nil
}

func (n *node) evidence() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.rolledBack
}

func (n *node) keepOpen(ctx context.Context) error {
	for {
		log, err := n.open()
		if errors.Is(err, errs.TooNew) {
			return err
		}
		if err == nil {
			before := n.evidence()
			n.adopt(log)
			if n.use(ctx, log); before == nil && n.evidence() != nil {
				continue // even when stopping, so that the loss reaches the disk
			}
		} else {
			n.mu.Lock()
			n.failLocked(err)
			n.mu.Unlock()
		}
		if !pace.Sleep(ctx, reopenAfter) {
			return nil
		}
	}
}

// adopt starts serving from log.
func (n *node) adopt(log *store.Log) {
	state := log.State()
	if err := log.Damage(); err != nil {
		n.env.Log.Error("the log is damaged and will be rebuilt from the other JournalNodes", "error", err)
	}
	n.env.Log.Info("opened the log", "condition", state.Condition, "epoch", state.Promised, "txid", state.LastTxid)
	n.mu.Lock()
	// A loss keeps its name across a reopening, or a failing disk would cost an
	// epoch every second.
	if state.Counts() {
		n.loss = 0
	} else if n.loss == 0 {
		n.loss = rand.Uint64() | 1
	}
	n.log, n.problem, n.vouched = log, nil, false
	n.mu.Unlock()
}

// use closes log when it fails or ctx ends.
func (n *node) use(ctx context.Context, log *store.Log) {
	for open := true; open; {
		select {
		case <-time.After(pace.Next(tendEvery)):
			log.Tend()
		case <-n.failed:
			open = false
		case <-ctx.Done():
			open = false
		}
	}
	n.turn <- struct{}{}
	n.mu.Lock()
	if n.log != nil {
		n.log, n.problem = nil, errors.New("stopping")
	}
	n.mu.Unlock()
	select {
	case <-n.failed: // it failed as ctx ended
	default:
	}
	n.goal = goal{}
	<-n.turn
	log.Close()
}

// fail takes log out of use after a disk error. Want of room is none.
func (n *node) fail(log *store.Log, cause error) error {
	if errors.Is(cause, errs.NoSpace) {
		return fmt.Errorf("%s waits for a trim or for room: %w", n.env.Name, cause)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.log == log {
		n.failLocked(cause)
		n.failed <- struct{}{}
	}
	return errs.Unavailable.Errorf("%s: %w", n.env.Name, cause)
}

func (n *node) failLocked(cause error) {
	problem := fmt.Errorf("%w: check the disk that holds %s", cause, n.dir)
	if n.problem == nil || n.problem.Error() != problem.Error() {
		n.env.Log.Error("cannot use the log", "error", problem)
	}
	n.log, n.problem = nil, problem
}

// current returns the log and its state to a request meant for the node name.
func (n *node) current(name string) (*store.Log, *protocol.State, error) {
	if name != string(n.env.Name) {
		return nil, nil, errs.Invalid.Errorf("this is JournalNode %q, not %q: check the addresses in the config file", n.env.Name, name)
	}
	if err := n.owned(); err != nil {
		return nil, nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.log == nil {
		return nil, nil, errs.Unavailable.Errorf("%s", n.problem.Error())
	}
	state := n.log.State()
	if state.Unvouched, state.Numbers = !n.vouched, true; !state.Counts() {
		state.Loss = n.loss
	}
	return n.log, state, nil
}

func (n *node) getState(_ context.Context, r *protocol.StateRequest) (*protocol.State, error) {
	if r.Inspect {
		_, state, err := n.current(r.Node)
		return state, err
	}
	if !r.ConfirmsNothing {
		n.quiet.end()
	}
	_, state, err := n.admit(r, r.Seen)
	if errors.Is(err, errs.Outdated) {
		if later := n.laterVoters(r); later != nil {
			return later, nil
		}
	}
	return n.testify(state), err
}

func (n *node) status(context.Context, *wire.Empty) (*wire.NodeStatus, error) {
	status := n.env.Status(config.RoleJournalNode, n.dir)
	log, state, err := n.current(string(n.env.Name))
	if err == nil {
		status.Voters, _ = log.Voters()
		status.JournalFull = state.Room == protocol.Room_FULL
	}
	switch stored, own, evidence := config.Voters(status.Voters), n.env.Config.Voters(), n.evidence(); {
	case err != nil:
		status.Problem = err.Error()
	case stored != "" && stored != own && n.env.Config.Current().Roster() == nil:
		status.Problem = stored.Mismatch("the config file that it was started with", own)
	case status.JournalFull:
		status.Problem = fmt.Sprintf("the disk that holds %s is full: free some space there. "+
			"While that is so of most JournalNodes, files can only be read and removed", n.dir)
	case evidence != nil:
		status.Problem = evidence.Error() + ": the active NameNode will rebuild it"
	case state.Condition == protocol.Condition_BLANK:
		status.Problem = "its log is new or was wiped: the active NameNode will fill it"
	case state.Condition == protocol.Condition_LOST:
		status.Problem = "its log was damaged or rolled back: the active NameNode will rebuild it"
	case state.Condition == protocol.Condition_TORN:
		status.Problem = "it dropped a torn last batch: the active NameNode will catch it up"
	}
	status.Ready, status.Epoch, status.Txid = state.Counts(), state.GetPromised(), state.GetLastTxid()
	if failure := n.trial.Failure(); failure != nil && err == nil {
		status.Ready, status.Problem = false, fmt.Sprintf("it cannot write to the disk that holds %s: %v", n.dir, daemon.WithCure(failure))
	}
	return status, nil
}
