package backups

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// vacant is the state of a place with no directory.
	vacant = ""
	// startLimit covers copying a large checkpoint.
	startLimit = 10 * time.Minute
	// stopLimit is how long a daemon has between SIGTERM and SIGKILL.
	stopLimit    = 3 * time.Second
	pollInterval = 50 * time.Millisecond
)

// place is room for one backup.
//
// A backup that dies is not restarted, as the active decides whether one is still
// wanted and where. But when there is no active to ask, it is.
type place struct {
	*host
	config.NameNode
	orders chan order
	state  string

	// The rest belongs to run. A process is nil if an earlier host started it.
	nameNode, zkfc Process
	// reviveAt is when to start a stopped backup, unless an active is seen before.
	reviveAt time.Time
}

// order asks for a backup that has applied txid.
type order struct {
	txid uint64
	done chan error
}

// home holds the backup's data, and whatever a Launch keeps beside that.
func (p *place) home() string { return filepath.Dir(p.Dir) }

func (p *place) trash() string { return p.home() + ".removed" }

// look finds out the state. The lock on its directory tells of a NameNode that
// is frozen, or that an earlier host started.
func (p *place) look() string {
	if p.nameNode != nil && !p.nameNode.Exited() {
		return wire.BackupRunning
	}
	lock, err := p.env.Disk.Lock(p.Dir)
	if errors.Is(err, disk.ErrLocked) {
		return wire.BackupRunning
	}
	if err == nil {
		_ = lock.Close()
	} else if _, err := p.env.Disk.List(p.home()); err != nil {
		return vacant
	}
	return wire.BackupStopped
}

// refresh publishes the state, unless an order is on its way, and returns it.
func (p *place) refresh() (was, now string) {
	now = p.look()
	p.mu.Lock()
	defer p.mu.Unlock()
	if was = p.state; was != wire.BackupStarting {
		p.state = now
	}
	return was, p.state
}

func (p *place) run(ctx context.Context) {
	defer p.stop(context.WithoutCancel(ctx))
	_ = disk.RemoveAll(p.env.Disk, p.trash()) // remove tries again
	// This may be the whole cluster starting, with no other NameNode left.
	if _, state := p.refresh(); state == wire.BackupStopped {
		p.revive(ctx)
	}
	for {
		p.tend(ctx)
		select {
		case o := <-p.orders:
			o.done <- p.obey(ctx, o.txid)
		case <-time.After(lookInterval(p.env.Config)):
		case <-ctx.Done():
			return
		}
	}
}

func (p *place) tend(ctx context.Context) {
	was, now := p.refresh()
	if was == wire.BackupRunning && now != was {
		p.env.Log.Info("a backup has stopped", "backup", p.Name)
		p.stopZKFC(ctx)
		p.reviveAt = time.Now().Add(p.env.Config.HA.BackupDelay.Duration)
	}
	switch now {
	case wire.BackupRunning:
		if err := p.ensureZKFC(ctx); err != nil {
			p.setProblem(err)
		}
	case wire.BackupStopped:
		switch c := count(ctx, p.env); {
		case c.active.GetReady() && c.current >= p.env.Config.HA.Standbys:
			p.remove()
		case c.active != nil:
			p.reviveAt = time.Now().Add(p.env.Config.HA.BackupDelay.Duration)
		case !time.Now().Before(p.reviveAt) && ctx.Err() == nil:
			p.revive(ctx)
		}
	}
}

func (p *place) revive(ctx context.Context) {
	p.env.Log.Info("starting a backup again", "backup", p.Name)
	p.reviveAt = time.Now().Add(p.env.Config.HA.BackupDelay.Duration)
	p.setProblem(p.start(ctx, p.Node(), &p.nameNode))
}

func (p *place) start(ctx context.Context, n config.Node, as *Process) error {
	process, err := p.launch(ctx, n)
	if err != nil {
		return fmt.Errorf("cannot start %s: %w", n.Name, err)
	}
	*as = process
	return nil
}

func (p *place) ensureZKFC(ctx context.Context) error {
	if p.zkfc != nil && !p.zkfc.Exited() || survey.Ask(ctx, p.env.Endpoint(), p.ZKFC()).State != wire.StateDown || ctx.Err() != nil {
		return nil
	}
	return p.start(ctx, p.ZKFC(), &p.zkfc)
}

// obey starts a backup, and leaves nothing of one that fails.
func (p *place) obey(ctx context.Context, txid uint64) error {
	err := p.bringUp(ctx, txid)
	if err != nil && ctx.Err() == nil {
		p.env.Log.Warn("cannot start a backup", "backup", p.Name, "error", err)
		p.stop(ctx)
		// What it has may be all that is left, if the active has gone since it asked.
		if count(ctx, p.env).active.GetReady() {
			p.remove()
		}
		p.reviveAt = time.Now().Add(p.env.Config.HA.BackupDelay.Duration)
	}
	p.setProblem(err)
	state := p.look()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = state
	return err
}

// bringUp gives the NameNode its ZKFC once it has caught up, or has no active to
// catch up with.
func (p *place) bringUp(ctx context.Context, txid uint64) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	if p.look() != wire.BackupRunning {
		if err := p.start(ctx, p.Node(), &p.nameNode); err != nil {
			return err
		}
	}
	caughtUp := func(s *wire.NodeStatus) bool { return s.Ready && (s.Txid >= txid || count(ctx, p.env).active == nil) }
	if err := p.await(ctx, p.Node(), p.nameNode, caughtUp); err != nil {
		return err
	}
	if err := p.ensureZKFC(ctx); err != nil {
		return err
	}
	return p.await(ctx, p.ZKFC(), p.zkfc, func(s *wire.NodeStatus) bool { return s.State != wire.StateDown })
}

func (p *place) await(ctx context.Context, n config.Node, process Process, ready func(*wire.NodeStatus) bool) error {
	for problem := ""; ; {
		status := survey.Ask(ctx, p.env.Endpoint(), n)
		switch {
		case ready(status):
			return nil
		case process != nil && process.Exited():
			return fmt.Errorf("%s cannot start: %w", n.Name, process.Failure())
		case ctx.Err() == nil:
			problem = status.Problem
		}
		if !pace.Sleep(ctx, pollInterval) {
			return fmt.Errorf("%s is not ready (%s): %w", n.Name, problem, ctx.Err())
		}
	}
}

// stop ends the backup's processes. One that an earlier host started can only be
// asked, so if that leads it stays.
func (p *place) stop(ctx context.Context) {
	if p.nameNode == nil && p.look() == wire.BackupRunning && askToRetire(ctx, p.env, p.Address) != nil {
		return
	}
	p.stopZKFC(ctx)
	end(&p.nameNode)
}

func (p *place) stopZKFC(ctx context.Context) {
	if p.zkfc == nil || p.zkfc.Exited() {
		_ = askToRetire(ctx, p.env, p.ZKFCAddress) // there may be none
	}
	end(&p.zkfc)
}

func end(process *Process) {
	if *process != nil {
		(*process).Stop(stopLimit)
		*process = nil
	}
}

// remove deletes the backup's directory, unless that is in use or is another's.
func (p *place) remove() {
	if p.look() != wire.BackupStopped {
		return
	}
	fs := p.env.Disk
	lock, err := disk.Claim(fs, p.Dir, disk.Identity{Format: math.MaxInt, Cluster: p.env.Config.Cluster, Role: config.RoleNameNode, Node: p.Name})
	if err == nil {
		defer func() { _ = lock.Close() }()
		// Renamed first, so that half a state is never started.
		if err = errors.Join(disk.RemoveAll(fs, p.trash()), fs.Rename(p.home(), p.trash()), fs.SyncDir(p.offer.Dir)); err == nil {
			err = disk.RemoveAll(fs, p.trash())
		}
	}
	if err != nil {
		p.setProblem(fmt.Errorf("cannot remove %s: %w", p.Name, err))
		return
	}
	p.env.Log.Info("removed a backup's directory", "backup", p.Name)
}
