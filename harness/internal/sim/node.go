package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pebblefs "github.com/cockroachdb/pebble/v2/vfs"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
)

// node is a host with a disk, and at most one process at a time. One goroutine at
// a time starts and damages it.
type node struct {
	*cluster
	host, role string
	name       ids.Node // in the config
	body       func(context.Context, daemon.Env, *process) error
	disk       *memdisk.Disk
	state      *pebblefs.MemFS // a NameNode's
	luck       *rand.Rand
	process    atomic.Pointer[process]
	// known is its last process's config, and given the roster that it was first started with.
	known *config.Config
	given *wire.Roster
	// hurt means that its disk has been full, so its process may give up.
	hurt atomic.Bool
}

// process is one life of a node. Once dead it can touch neither the network nor
// the disk, so its orderly shutdown is, to everyone else, a SIGKILL.
type process struct {
	node   *node
	state  *pebblefs.MemFS
	life   context.Context
	end    context.CancelFunc
	exited chan struct{}
	client atomic.Pointer[vfs.Client]
	// It dies at the write to its disk, or to the network, that takes one to zero.
	writesLeft, sendsLeft atomic.Int64

	mu      sync.Mutex
	dice    *rand.Rand
	held    []io.Closer // what the kernel would close, oldest first
	dead    bool
	resumed chan struct{} // non-nil while its disk is stalled
	// remains is what a NameNode's state had on disk at its death.
	remains *pebblefs.MemFS
}

var errDead = errors.New("the process has been killed")

// start does nothing if the node is running.
func (n *node) start() {
	if old := n.process.Load(); old != nil {
		if old.life.Err() == nil {
			return
		}
		n.bury()
	}
	p := &process{node: n, state: n.state, exited: make(chan struct{}), dice: rand.New(rand.NewPCG(n.luck.Uint64(), 0))}
	p.life, p.end = context.WithCancel(n.life)
	n.process.Store(p)
	env := daemon.Env{Config: n.recall(), Name: n.name, Network: network{p}, Disk: faultyDisk{p, n.disk}, Log: n.log.With("on", n.host)}
	n.running.Go(func() {
		defer close(p.exited)
		defer p.kill()
		if err := n.live(p, env); p.life.Err() == nil && !n.hurt.Load() && !errors.Is(err, config.ErrRemoved) {
			n.Check("no-crash", fmt.Errorf("%s ended by itself: %w", n.host, err))
		}
	})
}

func (n *node) kill() { n.process.Load().kill() }

// bury kills the process, and waits until it has let go of the disk.
func (n *node) bury() {
	p := n.process.Load()
	if p.kill(); n.disk == nil {
		return // a client takes long to give up, and is in nobody's way
	}
	<-p.exited
	if n.state == p.state {
		n.state = p.remains
	}
}

func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead {
		return
	}
	if p.state != nil {
		// Pebble goes on writing to its old filesystem, which nobody will read.
		p.remains = p.state.CrashClone(pebblefs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: p.dice})
		if p.dice.IntN(2) == 0 {
			p.remains = p.state.CrashClone(pebblefs.CrashCloneCfg{UnsyncedDataPercent: p.dice.IntN(100), RNG: p.dice})
		}
	}
	p.end()
	for _, c := range p.held {
		_ = c.Close()
	}
	p.held, p.dead = nil, true
}

// hold has c closed when the process dies, unless it is let go of first.
func (p *process) hold(c io.Closer) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead {
		return errors.Join(errDead, c.Close())
	}
	p.held = append(p.held, c)
	return nil
}

func (p *process) letGo(c io.Closer) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.held, c)
	if i < 0 {
		return nil
	}
	p.held = slices.Delete(p.held, i, i+1)
	return c.Close()
}

// spend counts towards a death that has been arranged.
func (p *process) spend(left *atomic.Int64) error {
	if left.Load() > 0 && left.Add(-1) == 0 {
		p.kill()
	}
	if p.life.Err() != nil {
		return errDead
	}
	return nil
}

// killAt kills the process at its nth next write or send, or after a while.
func (p *process) killAt(left *atomic.Int64, n int, while time.Duration) {
	left.Store(int64(n))
	pace.Sleep(p.life, while)
	p.kill()
}

// losePower follows a death. It drops some, or all, of what was not synced.
func (n *node) losePower() {
	if n.bury(); n.disk != nil && n.disk != n.electionDisk {
		n.disk = n.disk.Crash(pick(n.luck, nil, n.luck))
	}
}

func (n *node) wipe() {
	if n.bury(); n.state != nil {
		n.state = n.newStateFS()
	}
	n.disk = memdisk.New()
}

// newStateFS has a NameNode's directory, which the NameNode makes durable on its other disk.
func (c *cluster) newStateFS() *pebblefs.MemFS {
	fs := pebblefs.NewCrashableMem()
	root, err := fs.OpenDir("/")
	if err == nil {
		err = errors.Join(fs.MkdirAll("/data", 0o700), root.Sync(), root.Close())
	}
	c.Check("story", err)
	return fs
}
