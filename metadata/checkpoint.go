package metadata

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/journal"
)

// peerTimeout is how long another NameNode has to give its status.
const peerTimeout = 500 * time.Millisecond

// peerMemory is how long a status stands for a NameNode that has stopped answering.
const peerMemory = 3 * time.Second

// peer is another NameNode.
type peer struct {
	name ids.Node
	// hosted marks a place for a backup, which is usually vacant.
	hosted bool
	conn   *rpc.Client
	// checkpoint is the last that it reported, at heard.
	checkpoint atomic.Uint64
	heard      atomic.Pointer[time.Time]
	answer     atomic.Pointer[answer]
}

// answer is the last status that a peer gave.
type answer struct {
	*wire.NodeStatus
	asked time.Time
	// latest means that no question has gone unanswered since.
	latest bool
}

// anyPeer reports whether some peer's recent answer passes a test. It never waits.
func (n *namenode) anyPeer(test func(*answer) bool) bool {
	return slices.ContainsFunc(n.nameNodes.All(), func(p *peer) bool {
		a := p.answer.Load() // nil for this NameNode
		return a != nil && time.Since(a.asked) < peerMemory && test(a)
	})
}

// followers lists the peers for which the journal is kept. A backup that has been
// silent for long enough to be replaced is not one.
func (n *namenode) followers() []*peer {
	return slices.DeleteFunc(n.peers(), func(p *peer) bool {
		heard := p.heard.Load()
		return p.hosted && (heard == nil || time.Since(*heard) > n.env.Config.HA.BackupDelay.Duration)
	})
}

// askPeers returns the peers' statuses, with nil for those that do not answer.
func askPeers(ctx context.Context, peers []*peer) []*wire.NodeStatus {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	statuses := make([]*wire.NodeStatus, len(peers))
	var asking sync.WaitGroup
	for i, p := range peers {
		asking.Go(func() {
			asked := time.Now()
			if status, err := wire.Status.Call(ctx, p.conn, new(wire.Empty)); err == nil {
				statuses[i] = status
				p.checkpoint.Store(status.Checkpoint)
				p.heard.Store(new(time.Now()))
				p.answer.Store(&answer{status, asked, true})
			} else if last := p.answer.Load(); last != nil {
				p.answer.CompareAndSwap(last, &answer{last.NodeStatus, last.asked, false})
			}
		})
	}
	asking.Wait()
	return statuses
}

// firstSooner is how many times sooner than the rest the first checkpoint comes. A NameNode that
// keeps dying would otherwise replay more each time, and be slower to take over.
const firstSooner = 10

func (n *namenode) checkpoint(ctx context.Context) {
	for sooner := firstSooner; n.awaitCheckpointTime(ctx, sooner); sooner = 1 {
		if n.store.Damage() != nil || n.store.Closed() != nil {
			continue // its compactions fail, so tables would pile up
		}
		if err := n.store.Checkpoint(ctx); err != nil && ctx.Err() == nil {
			n.env.Log.Warn("cannot make a checkpoint", "error", err)
		}
	}
}

// hearPeers keeps the peers' checkpoints fresh, so that a new term starts by knowing them.
func (n *namenode) hearPeers(ctx context.Context) {
	for pace.Sleep(ctx, pace.Next(min(n.env.Config.Journal.CheckpointEvery.Duration, time.Second))) {
		askPeers(ctx, n.peers())
	}
}

// lastCheckpoint shortens the next start. The journal makes up for its failure.
func (n *namenode) lastCheckpoint(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = n.store.Checkpoint(ctx)
}

// trim lets the journal drop what every NameNode has in a checkpoint.
func (n *namenode) trim(ctx context.Context, writer *journal.Writer) {
	for n.awaitCheckpointTime(ctx, 1) {
		if n.store.Damage() != nil {
			continue // the journal may be all that a sound state can be made from
		}
		own := n.store.Durable()
		lowest := own
		for _, p := range n.followers() {
			lowest = min(lowest, ids.Txid(p.checkpoint.Load()))
		}
		writer.Trim(lowest, own)
	}
}

func (n *namenode) leftBehind() (names []string) {
	for _, p := range n.followers() {
		if ids.Txid(p.checkpoint.Load())+1 < n.journal.First() {
			names = append(names, string(p.name))
		}
	}
	return names
}

// notUpgraded lists the NameNodes that are not known to support this release's feature
// level. One that is down counts as it was when last heard.
func (n *namenode) notUpgraded() (names []string) {
	for _, p := range n.followers() {
		if a := p.answer.Load(); a == nil || a.FeatureLevel < wire.FeatureLevel {
			names = append(names, string(p.name))
		}
	}
	return names
}

// awaitCheckpointTime is much shorter while the journal is short of room, since only
// checkpoints let it be trimmed.
func (n *namenode) awaitCheckpointTime(ctx context.Context, sooner int) bool {
	began := time.Now()
	left := func() time.Duration {
		return n.env.Config.Current().Journal.CheckpointEvery.Duration/time.Duration(sooner) - time.Since(began)
	}
	for pace.Sleep(ctx, min(left(), pace.Next(time.Second))) {
		if n.journal.Tight() || left() <= 0 {
			return true
		}
	}
	return false
}
