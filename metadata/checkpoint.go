package metadata

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/rpc"
	"github.com/steadfs/steadfs/internal/wire"
	"github.com/steadfs/steadfs/journal"
)

// peerTimeout is how long another NameNode has to give its status.
const peerTimeout = 500 * time.Millisecond

// peer is another NameNode.
type peer struct {
	name ids.Node
	conn *rpc.Client
	// checkpoint is the last that it reported.
	checkpoint atomic.Uint64
}

// askPeers returns the peers' statuses, with nil for those that do not answer.
func (n *namenode) askPeers(ctx context.Context) []*wire.NodeStatus {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	statuses := make([]*wire.NodeStatus, len(n.peers))
	var asking sync.WaitGroup
	for i, p := range n.peers {
		asking.Go(func() {
			if status, err := wire.Status.Call(ctx, p.conn, new(wire.Empty)); err == nil {
				statuses[i] = status
				p.checkpoint.Store(status.Checkpoint)
			}
		})
	}
	asking.Wait()
	return statuses
}

func (n *namenode) checkpoint(ctx context.Context) {
	for sleep(ctx, n.env.Config.Journal.CheckpointEvery.Duration) {
		if err := n.store.Checkpoint(ctx); err != nil && ctx.Err() == nil {
			n.env.Log.Warn("cannot make a checkpoint", "error", err)
		}
		n.askPeers(ctx)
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
	for sleep(ctx, n.env.Config.Journal.CheckpointEvery.Duration) {
		own := n.store.Durable()
		lowest := own
		for _, p := range n.peers {
			lowest = min(lowest, ids.Txid(p.checkpoint.Load()))
		}
		writer.Trim(lowest, own)
	}
}

func (n *namenode) leftBehind() (names []string) {
	for _, p := range n.peers {
		if ids.Txid(p.checkpoint.Load())+1 < n.quorum.First() {
			names = append(names, string(p.name))
		}
	}
	return names
}
