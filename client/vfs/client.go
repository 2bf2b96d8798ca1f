// Package vfs is the inode-level client of a SteadFS cluster.
//
// Calls wait through failovers and outages. When its context ends a call
// returns at once, and a change that it had begun finishes in the background.
// Errors carry an errs.Kind. Callers check permissions. All that a call gives is
// current: it comes from the NameNode, or from a cache that callbacks keep true.
//
// An open file is three layers: what is committed, a queue of batches on their
// way to being committed, and the batch being filled. A batch is freed only
// when its commit has been answered, and is committed only under the grant that
// it was written under. If one fails, all above it are dropped and every handle
// then open for writing fails from then on.
//
// In a directory that it has exclusively (owned.go) the client decides changes by itself: see
// decide.go. They lie over the cache (ahead.go) until the log has committed them (changelog.go).
//
// With a stash, another process can go on with the session if this one dies: see kept.go.
//
// No mutex is held across a wait. The order of locks is a file's or a lockTable's,
// never both, then ahead's, then one of the leaves: the changeLog's, the fileTable's,
// dirtyFiles', the cache's, releases', holdings',
// unreported's, nearby's, cookies', reserving and spawning. Only deeds' and the stash's come after those.
package vfs

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/pages"
	"github.com/steadfs/steadfs/client/internal/pool"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/crew"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	writeMemory = 128 << 20
	readMemory  = 48 << 20
	// maxChanges bounds the changes in flight, abandoned ones included.
	maxChanges = 1024
	// closeSessionWait is short because an abandoned session expires by itself.
	closeSessionWait = 2 * time.Second
)

// Options adjusts a Client. The zero value is the default.
type Options struct {
	// Mountpoint is shown by status; empty for a client that is not a mount.
	Mountpoint string
	// Subdir is the path of the directory that a mount shows: see Top.
	Subdir string
	// Timeout makes a call fail after waiting so long. Zero waits for ever.
	Timeout time.Duration
	// Uncached asks the NameNode every time, and takes no callbacks.
	Uncached bool
	// RideCreates lets a new file's name become durable with the file's first commit, in a
	// directory that no other client is using. Others see it at once all the same.
	RideCreates bool
	// WriteBehind lets other changes in such directories return before they are durable too,
	// and implies RideCreates. Sync and SyncDir then wait for all that came before them.
	WriteBehind bool
	// Stash, unless nil, is where to keep what a later process needs. If an earlier one has
	// left a session there, Connect commits what that had accepted, and goes on with it.
	Stash *stash.Stash
}

// Client is one session with a cluster, and the next when that expires. It is
// safe for concurrent use.
type Client struct {
	timeout       time.Duration
	log           *slog.Logger
	nameNodes     *reporter
	sessions      *session.Renewer
	blocks        *blocks.Client
	pool          *pool.Pool
	cache         *cache.Cache
	listener      *cache.Listener // nil if Uncached
	stopListening func()
	kernel        atomic.Pointer[Kernel]
	// identity has the certificate's limits. If it is squashed, the NameNode may refuse what the callers' own checks allow.
	identity credentials.Identity
	top      Top
	admin    bool
	// decides and writeBehind are RideCreates and WriteBehind, where they can be had.
	decides, writeBehind bool
	ahead                ahead
	changeLog            changeLog
	dirty                dirtyFiles
	cookies              cookies
	files                fileTable
	releases             releases
	writeBudget          *pages.Budget
	readBudget           *pages.Budget
	extentCount          atomic.Int64
	nearby               nearby
	holdings             holdings
	// undone is unreported for changes of names and attributes, whose inodes may never be synced.
	undone     unreported
	unreported unreported
	// unsynced has, under Root, the last of either that SyncAll has yet to report.
	unsynced unreported
	hasty    atomic.Bool
	changes  chan struct{} // a token for each change in flight
	claiming chan struct{} // held while claims change
	life     context.Context
	end      context.CancelFunc
	running  *crew.Crew
	// spawning keeps work from being added to running once life has ended.
	spawning sync.Mutex

	stash     *stash.Stash
	deeds     deeds
	inherited []Inherited
	// resuming means that what an earlier process had accepted still needs its leases.
	resuming    atomic.Bool
	reserving   sync.Mutex
	reservedIn  ids.Session
	keptSession stash.Record
}

// Connect opens a session. ctx covers only the opening.
func Connect(ctx context.Context, env daemon.Env, options Options) (*Client, error) {
	c := &Client{
		timeout:     options.Timeout,
		log:         cmp.Or(env.Log, slog.Default()),
		nameNodes:   newReporter(nameservice.Connect(env.Config, rpc.Piped(env.Network, rpc.PipeSize)), options),
		cache:       cache.New(),
		writeBudget: pages.NewBudget(writeMemory),
		readBudget:  pages.NewBudget(readMemory),
		changes:     make(chan struct{}, maxChanges),
		claiming:    make(chan struct{}, 1),
		releases:    releases{waiting: make(chan struct{}, 1), urgent: make(chan struct{}, 1)},
	}
	c.files.client, c.files.open = c, map[Inode]*openFile{}
	mayWrite := true
	c.admin = true
	if bundle := env.Endpoint().Credentials; bundle != nil {
		c.identity, mayWrite = bundle.Certificate().Identity, bundle.Certificate().Role.Covers(credentials.Client)
		c.admin = bundle.Certificate().Role.Covers(credentials.Admin)
	}
	c.decides = (options.RideCreates || options.WriteBehind) && mayWrite && !c.identity.Squashed() && !options.Uncached
	c.writeBehind, c.changeLog.client = options.WriteBehind && c.decides, c
	c.ahead.init(c)
	c.useStash(options.Stash)
	how := session.Options{
		Mountpoint: options.Mountpoint, WriteBehind: c.writeBehind, Log: c.log, Recalled: c.recallLeases, Orphaned: c.orphaned, Reserve: c.reserve,
	}
	if err := c.findTop(ctx, options); err != nil {
		c.nameNodes.Close()
		return nil, err
	}
	if c.top.Inode != Root {
		how.Top = c.top.Inode
		c.files.hold(c.top.Inode) // so that it outlasts its removal, as a bind mount's does
	}
	earlier, err := c.succeed(ctx)
	if earlier != nil {
		how.Estate = earlier.estate
	}
	if err == nil {
		c.sessions, err = session.Open(ctx, c.nameNodes, how)
	}
	if err != nil {
		c.nameNodes.Close()
		return nil, err
	}
	c.blocks = blocks.NewClient(env.Endpoint(), c.log)
	c.pool = pool.New(c.blocks, env.Config.Storage.SealIdle.Duration, c.log)
	c.life, c.end = context.WithCancel(context.Background())
	c.running = crew.New(16)
	c.running.Do(c.sendReleases)
	listening, stop := context.WithCancel(c.life)
	var listener sync.WaitGroup
	c.stopListening = func() {
		stop()
		listener.Wait()
	}
	if !options.Uncached {
		c.listener = cache.NewListener(c.cache, c.sessions, above{c})
	}
	if earlier != nil {
		if err := earlier.finish(ctx); err != nil {
			return nil, err // the session and the stash are left for the next process
		}
	}
	if c.listener != nil {
		listener.Go(func() { c.listener.Run(listening) })
	}
	return c, nil
}

// Close commits what is buffered and ends the session. Calls that are still
// running fail.
func (c *Client) Close() error { return c.Shutdown(c.life) }

// Shutdown is Close, but gives up what is still buffered when ctx ends.
func (c *Client) Shutdown(ctx context.Context) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	var lost error
	for _, f := range c.files.all() {
		lost = errors.Join(lost, f.commit(ctx))
	}
	lost = errors.Join(lost, c.barrier(ctx))
	c.stopListening() // the end of the session says that nothing is trusted any more
	ctx, cancel = context.WithTimeout(c.life, closeSessionWait)
	defer cancel()
	if err := c.sessions.Close(ctx); err != nil {
		c.log.Warn("cannot end the session; it will expire", "error", err)
	}
	c.spawning.Lock()
	first := c.life.Err() == nil
	c.end()
	c.spawning.Unlock()
	if first {
		c.running.Dismiss()
	}
	c.pool.Close()
	c.blocks.Close()
	c.nameNodes.Close()
	return lost
}

// spawn runs work in the background. Close waits for it, unless it comes too
// late to find a session.
func (c *Client) spawn(work func()) {
	c.spawning.Lock()
	defer c.spawning.Unlock()
	if c.life.Err() == nil {
		c.running.Do(work)
	} else {
		go work()
	}
}

// bound applies the client's timeout.
func (c *Client) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.timeout <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.timeout)
}

func gaveUp(ctx context.Context) error {
	return errs.Unavailable.Errorf("gave up waiting for the cluster: %w", ctx.Err())
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return gaveUp(ctx)
	}
}

// detach runs a change that must reach its end even if the caller leaves. If
// the caller has left, a result goes to discard, which may be nil.
func detach[T any](ctx context.Context, c *Client, work func(*session.Session) (T, error), discard func(T)) (T, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	var none, result T
	c.wake(ctx)
	s, err := c.sessions.Current(ctx)
	if err != nil {
		return none, err
	}
	select {
	case c.changes <- struct{}{}:
	case <-ctx.Done():
		return none, gaveUp(ctx)
	}
	done := make(chan error) // unbuffered, so that one side alone gets the result
	c.spawn(func() {
		var err error
		result, err = work(s)
		<-c.changes
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil && discard != nil {
				discard(result)
			}
		}
	})
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, gaveUp(ctx)
	}
}

// Space is the size of the filesystem, in bytes of user data.
type Space struct {
	Total, Free int64
	// Inodes is the number in use.
	Inodes uint64
	// InodeLimit is zero if there is none.
	InodeLimit uint64
}

// Space asks how much room there is.
func (c *Client) Space(ctx context.Context) (Space, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	s, err := wire.GetSpace.Call(ctx, c.nameNodes, &wire.Empty{})
	return Space{s.GetTotal(), s.GetFree(), s.GetInodes(), 0}, err
}
