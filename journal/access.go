package journal

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal/internal/node"
	"github.com/steadfs/steadfs/journal/internal/protocol"
	"github.com/steadfs/steadfs/journal/internal/tenure"
)

// embeddedName is that of the one node of a journal that is kept in a directory.
const embeddedName = "journal-dir"

// Access is a NameNode's way to the journal, wherever that is kept.
//
// A journal in a directory is a quorum of one JournalNode, which runs inside the
// NameNode that leads. The others follow it through that NameNode.
type Access struct {
	env     daemon.Env
	follows *Quorum
	dir     *tenure.Dir // nil if there are JournalNodes
	held    atomic.Pointer[holding]
	probed  atomic.Pointer[error]
}

// Attach is for the NameNode env.Name, which has claimed its directory. There it
// keeps what it has seen of the JournalNodes. Close it.
func Attach(env daemon.Env) *Access {
	q := newQuorum(env)
	a := &Access{env: env, follows: q, dir: dirOf(env)}
	for _, n := range env.Config.Members() {
		if n.Name == env.Name && a.dir == nil {
			q.witness.Load(env.Disk, n.Dir)
			q.running.Go(func() { q.witness.Keep(q.life, env.Disk, n.Dir) })
		}
	}
	q.connect(env)
	a.probed.Store(new(errors.New("the journal's directory has yet to answer")))
	return a
}

func dirOf(env daemon.Env) *tenure.Dir {
	if env.Config.HA.JournalDir == "" {
		return nil
	}
	return &tenure.Dir{FS: env.Disk, Path: env.Config.HA.JournalDir, Cluster: env.Config.Cluster}
}

// Close ends every Tail.
func (a *Access) Close() { a.follows.Close() }

// Tail is Quorum.Tail.
func (a *Access) Tail(ctx context.Context, after ids.Txid, apply func([]Record) error) error {
	return a.follows.Tail(ctx, after, apply)
}

// First is Quorum.First.
func (a *Access) First() ids.Txid { return a.follows.First() }

// Tight is Quorum.Tight.
func (a *Access) Tight() bool { return a.follows.Tight() }

// SetNodes is Quorum.SetNodes, if there are JournalNodes.
func (a *Access) SetNodes(cfg *config.Config) error {
	if a.dir != nil {
		return nil
	}
	return a.follows.SetNodes(cfg)
}

// Lapses is Quorum.Lapses, if there are JournalNodes.
func (a *Access) Lapses() uint64 {
	if a.dir != nil {
		return 0
	}
	return a.follows.Lapses()
}

// Beat is Quorum.Beat, if there are JournalNodes.
func (a *Access) Beat(ctx context.Context, election func() ids.Election) {
	if a.dir == nil {
		a.follows.Beat(ctx, a.env.Name, election)
	}
}

// Serve lets others follow the journal through server, while it is taken, and ask
// whether the JournalNodes have lost a leader.
func (a *Access) Serve(server *rpc.Server) {
	wire.AwaitSilence.Handle(server, func(ctx context.Context, r *wire.SilenceRequest) (*wire.Silence, error) {
		if a.dir != nil || r.Election == 0 {
			return nil, errs.Unsupported.Errorf("only JournalNodes can tell that a leader is silent, and only under an election")
		}
		err := a.follows.AwaitSilence(ctx, ids.Node(r.Leader), ids.Election(r.Election))
		return &wire.Silence{UnixNanos: time.Now().UnixNano()}, err
	})
	protocol.GetState.Handle(server, throughEmbedded(a, (*node.Embedded).GetState))
	protocol.Read.Handle(server, throughEmbedded(a, (*node.Embedded).Read))
}

func throughEmbedded[Request, Reply any](a *Access, method func(*node.Embedded, context.Context, *Request) (*Reply, error)) func(context.Context, *Request) (*Reply, error) {
	return func(ctx context.Context, r *Request) (*Reply, error) {
		if h := a.held.Load(); h != nil {
			return method(h.embedded, ctx, r)
		}
		return nil, errs.NotActive.Errorf("%s does not have the journal open", a.env.Name)
	}
}

// Probe looks at the journal's directory, if it has one, for Reachable to report.
// It may wait for the disk. written says whether the caller knows of a history.
func (a *Access) Probe(written func() bool) {
	if a.dir == nil {
		return
	}
	expected := a.First() > 0 || written()
	used, err := a.dir.Used()
	if err == nil && expected && !used {
		err = fmt.Errorf("there is no journal in %s: mount its storage there, or restore the metadata", a.dir.Path)
	}
	a.probed.Store(&err)
}

// Reachable says, without waiting, why the journal cannot be written, or nil.
func (a *Access) Reachable() error {
	if a.dir == nil {
		return a.follows.Reachable()
	}
	if h := a.held.Load(); h != nil {
		return h.quorum.Reachable()
	}
	return *a.probed.Load()
}

// Take returns the Quorum on which to Lead, until release. Taking a directory
// deposes whoever had it; losing it ends the Quorum with errs.Fenced.
func (a *Access) Take(ctx context.Context) (q *Quorum, release func(), err error) {
	if a.dir == nil {
		return a.follows, func() {}, nil
	}
	h, err := hold(ctx, a.env, *a.dir)
	if err != nil {
		return nil, nil, err
	}
	a.held.Store(h)
	return h.quorum, func() {
		a.held.Store(nil)
		h.close()
	}, nil
}

// holding is a tenure of a journal's directory, and what serves it.
type holding struct {
	log      string
	embedded *node.Embedded
	quorum   *Quorum
}

func hold(ctx context.Context, env daemon.Env, dir tenure.Dir) (*holding, error) {
	t, err := dir.Take()
	if errors.Is(err, errs.Corrupt) { // perhaps only a last trim by the predecessor
		t, err = dir.Take()
	}
	h := &holding{log: t.Log(), quorum: newQuorum(env)}
	if env.Name = embeddedName; err == nil {
		h.embedded, err = node.Embed(env, h.log, func() error {
			err := t.Check()
			if errors.Is(err, errs.Fenced) {
				h.quorum.end(err)
			}
			return err
		})
	}
	if err != nil {
		h.quorum.Close()
		if errors.Is(err, errs.Corrupt) {
			err = fmt.Errorf("the journal has one copy, and %w: repair its storage, or restore the metadata", err)
		}
		return nil, err
	}
	h.quorum.endpoint = h.embedded.Endpoint
	h.quorum.seatAlone(env.Config.Current().VotersNumber, h.quorum.newLink(embeddedName))
	wait, cancel := within(ctx, h.quorum.life)
	defer cancel()
	for !h.quorum.heard() { // so that First and Reachable mean something
		if !pace.Sleep(wait, time.Millisecond) {
			h.close()
			return nil, context.Cause(wait)
		}
	}
	return h, nil
}

func (h *holding) close() {
	h.quorum.Close()
	h.embedded.Close()
}
