package journal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/witness"
)

var (
	errClosed = errs.Unavailable.Errorf("the link to the journal is closed")
	errSilent = errors.New("no answer")
)

// Quorum is a link to the JournalNodes. It is safe for concurrent use.
type Quorum struct {
	endpoint rpc.Endpoint
	log      *slog.Logger
	holder   uint64 // tells its promises from others'
	witness  *witness.Witness
	now      func() uptime.Time
	// tight and full are what Tight and Full report.
	tight, full atomic.Bool
	// pingEvery is also how long an idle writer takes to notice that it is deposed.
	pingEvery time.Duration
	patience  int // pings that a node may miss
	seated    atomic.Pointer[panel]
	preferred atomic.Int32 // the peer that last served a read
	life      context.Context
	end       context.CancelCauseFunc
	running   sync.WaitGroup
	suspicion suspicion

	mu        sync.Mutex
	nodes     []config.JournalNode // as the config last had them
	writers   map[*Writer]bool
	lastEpoch ids.Epoch // the highest that it has asked for
	// newFor is the ticks for which the journal still passes as new. While it is
	// being formatted, one node's first record can be heard of before the others
	// are known to count.
	newFor int
	// lapses is what Lapses reports, and lapsed says that the last is not over.
	lapses uint64
	lapsed bool
}

// peer is one JournalNode.
type peer struct {
	name    string
	link    atomic.Pointer[link]
	pingNow chan struct{}

	// Guarded by the Quorum's mutex.
	state   *protocol.State // as last heard
	missed  int
	problem error
}

// link is the way to a peer at one address. Reads have their own connection,
// so that no ping queues behind records.
type link struct {
	control, reads caller
	life           context.Context
	end            context.CancelFunc
}

type caller interface {
	rpc.Caller
	Address() string
	Close()
}

// activeNameNode has no one address, and so takes no appends.
type activeNameNode struct{ *nameservice.Service }

func (activeNameNode) Address() string { return "" }

// Connect returns at once, and keeps in touch with the JournalNodes of
// env.Config until Close. A journal that is kept in a directory is read through
// the active NameNode; to write that, see Access.
func Connect(env daemon.Env) *Quorum { return newQuorum(env).connect(env) }

func (q *Quorum) connect(env daemon.Env) *Quorum {
	if env.Config.HA.JournalDir != "" {
		active := activeNameNode{nameservice.Connect(env.Config, env.Network)}
		q.seatAlone(env.Config.VotersNumber, q.keep(&link{control: active, reads: active}))
		return q
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.nodes = env.Config.JournalNodes
	q.arrangeLocked(env.Config.Voters(), env.Config.VotersNumber)
	return q
}

func newQuorum(env daemon.Env) *Quorum {
	timeout := env.Config.HA.HealthTimeout.Duration
	every := max(min(pace.Beat, timeout/4), 100*time.Millisecond)
	q := &Quorum{
		endpoint: env.Endpoint(), log: env.Log, holder: rand.Uint64(), writers: map[*Writer]bool{},
		pingEvery: every, patience: max(int(timeout.Round(every)/every), 3),
		witness: witness.New(), now: uptime.Now, suspicion: suspicion{usual: max(timeout/3, leastPatience)},
	}
	q.life, q.end = context.WithCancelCause(context.Background())
	return q
}

func newPeer(name string, l *link) *peer {
	p := &peer{name: name, pingNow: make(chan struct{}, 1), problem: errSilent}
	p.link.Store(l)
	return p
}

func (q *Quorum) newLink(address string) *link {
	return q.keep(&link{control: q.endpoint.Client(address), reads: q.endpoint.Client(address)})
}

// keep closes l when it or the Quorum ends.
func (q *Quorum) keep(l *link) *link {
	l.life, l.end = context.WithCancel(q.life)
	q.running.Go(func() {
		<-l.life.Done()
		l.control.Close()
		l.reads.Close()
	})
	return l
}

// Close ends every Writer, Lead and Tail.
func (q *Quorum) Close() {
	q.mu.Lock()
	q.end(nil)
	q.mu.Unlock()
	for _, w := range q.openWriters() {
		w.Close()
	}
	q.running.Wait()
}

func (q *Quorum) openWriters() []*Writer {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Collect(maps.Keys(q.writers))
}

// within returns a context that also ends with life, for life's cause.
func within(ctx, life context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(life, func() {
		if cause := context.Cause(life); errors.Is(cause, context.Canceled) {
			cancel(errClosed)
		} else {
			cancel(cause)
		}
	})
	return ctx, func() { stop(); cancel(nil) }
}

// tick measures silence in ticks, not in time, so that this process being
// starved or frozen is not held against the JournalNodes.
func (q *Quorum) tick() {
	for pace.Sleep(q.life, pace.Next(q.pingEvery)) {
		q.mu.Lock()
		prompt, seated := 0, q.seated.Load()
		for i, p := range seated.all {
			if p.missed++; p.missed == 1 && i < len(seated.peers) {
				prompt++
			}
		}
		lapsed := prompt <= len(seated.peers)/2
		if lapsed && !q.lapsed {
			q.lapses++
		}
		q.lapsed = lapsed
		q.newFor = max(q.newFor-1, 0)
		q.mu.Unlock()
		seated.pingAll()
	}
}

func (q *panel) pingAll() {
	for _, p := range q.all {
		nudge(p.pingNow)
	}
}

func (q *panel) getState(ctx context.Context, i int) (*protocol.State, error) {
	return q.askState(ctx, i, false)
}

// askState also tells the node what this process has seen, and learns from it. Only if
// confirming may the answer confirm an epoch.
func (q *panel) askState(ctx context.Context, i int, confirming bool) (*protocol.State, error) {
	p := q.all[i]
	state, err := protocol.GetState.Call(ctx, p.link.Load().control, &protocol.StateRequest{
		Node: p.name, Voters: string(q.voters), Number: q.number, Seen: q.seen(), ConfirmsNothing: !confirming,
	})
	if err == nil {
		err = q.vet(state)
	}
	if err != nil {
		return nil, err
	}
	if i < len(q.peers) { // a learner's directory may be from another journal
		q.witness.SawCommitted(state.GetSeen().Committed())
	}
	return state, nil
}

func (q *panel) ping(i int) {
	p := q.all[i]
	for {
		sent, writers := q.now(), q.openWriters()
		state, err := q.askState(q.sitting, i, len(writers) > 0)
		if q.sitting.Err() != nil {
			return
		}
		q.mu.Lock()
		if p.problem = err; err == nil {
			p.state, p.missed, p.problem = state, 0, errSilent
		}
		live := q.liveLocked()
		if err == nil && live.unwritten() && !live.recoverable() {
			q.newFor = q.patience
		}
		q.tight.Store(live.count(func(s *protocol.State) bool { return s.Room != protocol.Room_AMPLE }) > 0)
		q.full.Store(live.count(func(s *protocol.State) bool { return s.Room == protocol.Room_FULL }) >= live.majority())
		q.mu.Unlock()
		if err != nil {
			if !pace.Sleep(q.sitting, retryEvery) {
				return
			}
			continue
		}
		for _, w := range writers {
			if w.quorum == q {
				w.pinged(i, sent, state, live.recoverable())
			}
		}
		select {
		case <-p.pingNow:
		case <-q.sitting.Done():
			return
		}
	}
}

func (q *panel) liveLocked() answers {
	live := make(answers, len(q.peers))
	for i, p := range q.peers {
		if p.missed < q.patience {
			live[i] = p.state
		}
	}
	return live
}

// Reachable says, without waiting, why the journal cannot be written, or nil.
// A JournalNode is missed once it has been away for ha.health-timeout.
func (q *Quorum) Reachable() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	seated := q.seated.Load()
	if live := seated.liveLocked(); live.count((*protocol.State).Counts) >= live.majority() || q.newFor > 0 {
		return nil
	}
	if len(seated.peers) == 1 {
		return errs.Unavailable.Errorf("the journal is out of reach (%s)", seated.describeLocked())
	}
	return errs.Unavailable.Errorf("no majority of JournalNodes (%s)", seated.describeLocked())
}

// Lapses counts the times that a majority has left a ping unanswered until the next,
// which a link that flaps can do without the journal ever being out of reach.
func (q *Quorum) Lapses() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lapses
}

// Tight reports whether a JournalNode is short of room, so that checkpoints and
// trims should come often.
func (q *Quorum) Tight() bool { return q.tight.Load() }

// Full returns errs.NoSpace, without waiting, while the disks of a majority are full.
// Appends still commit, as fast as the journal is trimmed.
func (q *Quorum) Full() error {
	if !q.full.Load() {
		return nil
	}
	return errs.NoSpace.Errorf("the journal's disks are full, so files can only be read and removed: free some space on them")
}

// heard reports whether every node is in touch.
func (q *Quorum) heard() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.seated.Load().liveLocked().complete()
}

// describeLocked lists the nodes' problems. Nodes that share one are named together.
func (q *panel) describeLocked() string {
	var problems []string
	names := map[string][]string{}
	for i, state := range q.liveLocked() {
		var problem string
		switch {
		case state == nil:
			problem = fmt.Sprint(q.peers[i].problem)
		case state.Condition != protocol.Condition_WHOLE:
			problem = "its log is " + strings.ToLower(state.Condition.String())
		default:
			continue
		}
		if names[problem] == nil {
			problems = append(problems, problem)
		}
		names[problem] = append(names[problem], q.peers[i].name)
	}
	for i, problem := range problems {
		problems[i] = strings.Join(names[problem], ", ") + ": " + problem
	}
	return strings.Join(problems, "; ")
}

// First is the lowest txid that the journal still keeps, as last heard; zero
// if no JournalNode with records is in touch.
func (q *Quorum) First() ids.Txid {
	q.mu.Lock()
	defer q.mu.Unlock()
	var first ids.Txid
	for _, state := range q.seated.Load().liveLocked() {
		if f := ids.Txid(state.GetBaseTxid() + 1); state.Counts() && state.LastEpoch != 0 && (first == 0 || f < first) {
			first = f
		}
	}
	return first
}
