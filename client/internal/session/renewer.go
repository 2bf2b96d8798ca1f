package session

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// refusedPause spaces out calls that an active NameNode has refused.
const refusedPause = 100 * time.Millisecond

// Options says who a client is and how it hears from the NameNode. A client
// that holds no leases and opens no files leaves the functions nil.
type Options struct {
	Mountpoint string
	// Top is as in wire.SessionInfo.
	Top         ids.Inode
	WriteBehind bool
	Log         *slog.Logger
	// Recalled gets, after each renewal, all the leases that are wanted back.
	// It must not block.
	Recalled func(*Session, []*wire.Lease)
	// Orphaned must claim those of the inodes that are open. If it fails it is
	// told of them again.
	Orphaned func(*Session, []uint64) error
	// Estate, unless nil, is the session to go on with.
	Estate *Estate
	// Reserve, unless nil, is told of a bound on a session's sequence numbers before they reach it.
	Reserve func(id ids.Session, until uint64)
}

// Renewer keeps one session open at a time.
type Renewer struct {
	nameNodes rpc.Caller
	options   Options
	life      context.Context
	end       context.CancelFunc
	running   sync.WaitGroup

	mu       sync.Mutex
	current  *Session
	replaced chan struct{}
	closing  bool
}

// Open opens the first session. ctx covers only that.
func Open(ctx context.Context, nameNodes rpc.Caller, options Options) (*Renewer, error) {
	if options.Log == nil {
		options.Log = slog.Default()
	}
	k := &Renewer{nameNodes: nameNodes, options: options, replaced: make(chan struct{})}
	k.life, k.end = context.WithCancel(context.Background())
	s, txid, err := k.first(ctx)
	if err != nil {
		k.end()
		return nil, err
	}
	k.current = s
	k.running.Go(func() {
		for s != nil {
			k.renew(s, txid)
			s, txid = k.reopen(s)
		}
	})
	return k, nil
}

// Current returns the live session, waiting if the last has just ended.
func (k *Renewer) Current(ctx context.Context) (*Session, error) {
	for {
		k.mu.Lock()
		s, replaced := k.current, k.replaced
		k.mu.Unlock()
		if s.life.Err() == nil {
			return s, nil
		}
		select {
		case <-replaced:
		case <-k.life.Done():
			return nil, errs.Unavailable.Errorf("the client is closed")
		case <-ctx.Done():
			return nil, errs.Unavailable.Errorf("no new session yet: %w", ctx.Err())
		}
	}
}

// Close ends the session, which frees its leases, locks and open blocks. If ctx
// ends first, the NameNode frees them when the session's limits pass.
func (k *Renewer) Close(ctx context.Context) error {
	k.mu.Lock()
	s := k.current
	k.closing = true
	k.mu.Unlock()
	_, err := wire.CloseSession.Call(ctx, s, &wire.SessionRequest{})
	k.end()
	k.running.Wait()
	if errors.Is(err, errs.Expired) {
		return nil
	}
	return err
}

func (k *Renewer) open(ctx context.Context) (*Session, uint64, error) {
	host, _ := os.Hostname() // only shown to operators
	info := &wire.SessionInfo{
		Host: host, Pid: int64(os.Getpid()), Mountpoint: []byte(k.options.Mountpoint), Top: uint64(k.options.Top),
		WriteBehind: k.options.WriteBehind, FeatureLevel: wire.FeatureLevel,
	}
	reply, err := wire.OpenSession.Call(ctx, k.nameNodes, info)
	if err != nil {
		return nil, 0, err
	}
	return k.start(&Session{id: ids.Session(reply.Session), policy: reply.DefaultPolicy.Value()}), reply.Txid, nil
}

// renew returns when the session has ended.
func (k *Renewer) renew(s *Session, orphansSeen uint64) {
	for s.life.Err() == nil {
		reply, err := wire.Renew.Call(s.life, s, &wire.RenewRequest{Session: uint64(s.id), OrphansSeen: orphansSeen})
		if err == nil && k.options.Recalled != nil {
			k.options.Recalled(s, reply.Recalls)
		}
		if err == nil && k.options.Orphaned != nil && len(reply.Orphans) > 0 {
			err = k.options.Orphaned(s, reply.Orphans)
		}
		if err == nil {
			orphansSeen = max(orphansSeen, reply.OrphansUntil)
		} else {
			k.pause(s.life, "cannot renew the session", err)
		}
	}
}

// reopen returns nil once the renewer is closing.
func (k *Renewer) reopen(ended *Session) (*Session, uint64) {
	k.mu.Lock()
	closing := k.closing
	k.mu.Unlock()
	if closing {
		return nil, 0
	}
	k.options.Log.Warn("the session has expired, with its leases and locks; opening another", "session", ended.id)
	for k.life.Err() == nil {
		s, txid, err := k.open(k.life)
		if err != nil {
			k.pause(k.life, "cannot open a session", err)
			continue
		}
		k.mu.Lock()
		k.current = s
		close(k.replaced)
		k.replaced = make(chan struct{})
		k.mu.Unlock()
		return s, txid
	}
	return nil, 0
}

func (k *Renewer) pause(ctx context.Context, what string, err error) {
	select {
	case <-time.After(refusedPause):
		k.options.Log.Warn(what, "error", err)
	case <-ctx.Done():
	}
}
