package active

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/callbacks"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const root = uint64(ids.Root)

// paper is a journal that commits at once, unless it is told to wait.
type paper struct {
	epoch ids.Epoch
	start ids.Txid

	mu      sync.Mutex
	last    ids.Txid
	stalled bool
	deposed bool
	full    error
	changed chan struct{}
}

func (p *paper) edit(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *paper) Epoch() ids.Epoch { return p.epoch }
func (p *paper) Start() ids.Txid  { return p.start }
func (p *paper) Reachable() error { return nil }

func (p *paper) Full() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.full
}

func (p *paper) Append([]byte) (txid ids.Txid, _ error) {
	p.edit(func() { p.last++; txid = p.last })
	return txid, nil
}

func (p *paper) Committed(ctx context.Context, after ids.Txid) (ids.Txid, error) {
	for {
		p.mu.Lock()
		last, stalled, changed := p.last, p.stalled, p.changed
		p.mu.Unlock()
		if last > after && !stalled {
			return last, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func (p *paper) Confirm(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.deposed {
		return errs.Fenced
	}
	return nil
}

// world is one NameNode under virtual time, with no DataNodes.
type world struct {
	*testing.T
	node    NameNode
	paper   *paper
	term    atomic.Pointer[Term]
	conn    *rpc.Client
	lagging atomic.Bool

	endpoint  rpc.Endpoint
	authority *credentials.Authority
}

func simulate(t *testing.T, test func(*world)) { simulateWith(t, false, test) }

// simulateWith gives a secure world certificates. Its own connection has a node's.
func simulateWith(t *testing.T, secure bool, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w, log, cfg := &world{T: t}, slog.New(slog.DiscardHandler), config.Default()
		db, err := store.Open(vfs.NewMem(), "/", log, nil)
		w.must(err)
		w.node = NameNode{
			Name: "nn1", Config: cfg, Log: log, Store: db, Blocks: blockmap.New(cfg, new(stopwatch.Stopwatch), log), History: new(callbacks.History),
			Voting: unsettledVoters{}, Standbys: func(context.Context) []ids.Node { return nil },
			LeftBehind: func() []string { return nil }, RefuseGrowth: func() error { return nil },
			NotUpgraded: func() []string { return map[bool][]string{true: {"nn2"}}[w.lagging.Load()] },
		}
		w.node.Apply = func(records []journal.Record, decoded []*store.Record, observe func(ids.Txid, *store.Record)) error {
			return db.ApplyDecoded(records, decoded, func(txid ids.Txid, r *store.Record) {
				w.node.History.Add(txid, ids.Session(r.Session), r.Notices)
				observe(txid, r)
			})
		}
		network := simnet.New()
		endpoint := rpc.Endpoint{Network: network.Host("nn1"), Cluster: "test"}
		if w.endpoint = (rpc.Endpoint{Network: network.Host("client"), Cluster: "test"}); secure {
			w.authority, err = credentials.NewAuthority(t.TempDir(), "test")
			w.must(err)
			endpoint.Credentials = w.issue(credentials.Identity{Name: "nn1", Role: credentials.Node})
			w.endpoint.Credentials = endpoint.Credentials
		}
		listener, err := endpoint.Network.Listen("nn1:1")
		w.must(err)
		server := endpoint.Server(log)
		Register(server, w.term.Load)
		ctx, stop := context.WithCancel(t.Context())
		var serving sync.WaitGroup
		serving.Go(func() { server.Serve(ctx, listener) })
		w.conn = w.endpoint.Client("nn1:1")
		defer func() {
			w.conn.Close()
			w.term.Load().Stop()
			stop()
			serving.Wait()
			w.must(db.Close())
		}()
		w.takeOver()
		test(w)
	})
}

func (w *world) issue(id credentials.Identity) *credentials.Bundle {
	dir := w.TempDir()
	_, err := w.authority.Issue(dir, id, credentials.Validity)
	w.must(err)
	bundle, err := credentials.Load(dir)
	w.must(err)
	return bundle
}

// as is the world through a connection with another certificate. It only makes calls.
func (w *world) as(id credentials.Identity) *world {
	endpoint := w.endpoint
	endpoint.Credentials = w.issue(id)
	conn := endpoint.Client("nn1:1")
	w.Cleanup(conn.Close)
	return &world{T: w.T, conn: conn}
}

// takeOver starts the next epoch. What was not applied is lost, as if it had not been committed.
func (w *world) takeOver() {
	next := &paper{epoch: 1, changed: make(chan struct{})}
	if old := w.term.Swap(nil); old != nil {
		old.Stop()
		next.epoch = w.paper.epoch + 1
	}
	next.start, next.last = w.node.Store.Applied(), w.node.Store.Applied()
	w.paper, w.node.Journal = next, next
	term, err := Start(w.Context(), w.node, next)
	w.must(err)
	w.term.Store(term)
}

func (w *world) must(err error) {
	if w.Helper(); err != nil {
		w.Fatal(err)
	}
}

func (w *world) refused(err, want error) {
	if w.Helper(); !errors.Is(err, want) {
		w.Fatalf("got %v, want %v", err, want)
	}
}

func try[Request, Reply any](w *world, op wire.Op[Request, Reply], r *Request) error {
	_, err := op.Call(w.Context(), w.conn, r)
	return err
}

func ask[Request, Reply any](w *world, op wire.Op[Request, Reply], r *Request) *Reply {
	w.Helper()
	reply, err := op.Call(w.Context(), w.conn, r)
	w.must(err)
	return reply
}

// pending is a call that runs in the background.
type pending struct {
	*world
	done chan error
}

func (w *world) start(call func() error) pending {
	p := pending{w, make(chan error, 1)}
	go func() { p.done <- call() }()
	return p
}

// waits fails if the call ends within d.
func (p pending) waits(d time.Duration) {
	p.Helper()
	select {
	case err := <-p.done:
		p.Fatalf("the call has ended, with %v", err)
	case <-time.After(d):
	}
}

// ends fails unless the call ends within d.
func (p pending) ends(d time.Duration) error {
	p.Helper()
	select {
	case err := <-p.done:
		return err
	case <-time.After(d):
		p.Fatalf("the call is still waiting after %v", d)
		return nil
	}
}

// client is a session that renews only when a test has it do so.
type client struct {
	*world
	id       uint64
	sequence atomic.Uint64
}

func (w *world) connect() *client {
	return &client{world: w, id: ask(w, wire.OpenSession, new(wire.SessionInfo)).Session}
}

func (c *client) next() *wire.Call {
	return &wire.Call{Session: c.id, Sequence: c.sequence.Add(1), Floor: 1}
}

func (c *client) creating(name string) *wire.CreateRequest {
	return &wire.CreateRequest{Call: c.next(), Parent: root, Name: []byte(name), Mode: syscall.S_IFREG | 0o644, Lease: true}
}

func (c *client) create(name string) *wire.Changed {
	return ask(c.world, wire.Create, c.creating(name))
}

func (c *client) remove(name string) error {
	return try(c.world, wire.Remove, &wire.RemoveRequest{Call: c.next(), Parent: root, Name: []byte(name)})
}

func (w *world) lookup(name string) error {
	return try(w, wire.Lookup, &wire.LookupRequest{Parent: root, Name: []byte(name)})
}

// unsettledVoters are not the config's, so no roster is ever written.
type unsettledVoters struct{}

func (unsettledVoters) Voters() (config.Voters, uint64)   { return "others", 0 }
func (unsettledVoters) InStep(context.Context) []ids.Node { return nil }
