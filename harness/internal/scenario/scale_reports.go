package scenario

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	phantomNodes    = 200
	phantomBlocks   = 1_000_000
	phantomSessions = 1000
	// blocksPerFile is within a session's limit of open blocks.
	blocksPerFile = 500
)

// phantom is a DataNode that has only reports.
type phantom struct {
	name string
	// again makes it start over with a full report.
	again atomic.Bool

	mu     sync.Mutex
	blocks []uint64 // each shifted up, over its column
}

func (p *phantom) page(from int) (shards []*wire.Shard, drained bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.blocks[from:min(from+2000, len(p.blocks))] {
		shards = append(shards, &wire.Shard{Block: b >> 8, Column: uint32(b & 0xff), Instance: 1, Generation: 2, Length: 1 << 20, State: wire.Shard_SEALED})
	}
	return shards, from+len(shards) == len(p.blocks)
}

func (p *phantom) beat(t *rig.T, c *rig.Cluster, to *rig.Node, reports *atomic.Int64) {
	conn := c.Config.Endpoint(rpc.TCP{}).Client(to.Address)
	defer conn.Close()
	for {
		r := &wire.HeartbeatRequest{Node: p.name, Address: "127.0.0.1:0", Stream: rand.Uint64(), Capacity: 1 << 50, Free: 1 << 50}
		for sent, drained := 0, false; !p.again.Swap(false); r.Sequence++ {
			r.Shards, drained = p.page(sent)
			finishes := drained && !r.Reported
			sent, r.Reported = sent+len(r.Shards), r.Reported || drained
			_, err := wire.Heartbeat.Call(t.Context(), conn, r)
			if t.Must(err); finishes {
				reports.Add(1)
			}
			if drained {
				t.Sleep(c.Config.Storage.Heartbeat.Duration)
			}
		}
	}
}

func scaleReports(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: func(cfg *config.Config) {
		cfg.Storage.CompactEvery.Duration, cfg.Storage.DeadAfter.Duration = time.Hour, 10*time.Second
	}})
	c.KillAll(c.DataNodes()...)
	active, phantoms := c.Active(), map[string]*phantom{}
	var reports atomic.Int64
	for i := range phantomNodes {
		p := &phantom{name: fmt.Sprint("phantom-", i)}
		phantoms[p.name] = p
		t.Go(func() { p.beat(t, c, active, &reports) })
	}
	t.Await("the first reports", func() bool { return reports.Load() == phantomNodes && c.Report().SafeMode == "" })
	t.Step("committing %d blocks", phantomBlocks)
	inodes := make([]uint64, phantomBlocks/blocksPerFile)
	shareOut(t, 50, 0, len(inodes), func(i int) { inodes[i] = commitPhantomFile(t, c, i, phantoms) })
	for range phantomSessions {
		t.Go(func() { renewForEver(t, c) })
	}
	t.Check("redundancy", t.Eventually(5*time.Minute, c.Redundant))

	t.Step("every DataNode sends a full report at once")
	for _, p := range phantoms {
		p.again.Store(true)
	}
	var took []float64
	began, dice := time.Now(), t.Dice(0)
	// The keeper's pass over every block follows the reports.
	for settled := began; time.Since(settled) < 30*time.Second; t.Sleep(5 * time.Millisecond) {
		if reports.Load() < 2*phantomNodes {
			settled = time.Now()
		}
		took = append(took, 1e3*seconds(func() {
			_, err := wire.GetExtents.Call(t.Context(), c.Service, &wire.ExtentsRequest{Inode: inodes[dice.IntN(len(inodes))], Limit: 1})
			t.Must(err)
		}))
	}
	slices.Sort(took)
	t.Measure("99th percentile of an open", took[len(took)*99/100], "ms")
	t.Measure("longest open", slices.Max(took), "ms")
	t.Measure("peak memory", mebibytes(t, active, "status", "VmHWM"), "MiB")
	t.Expect("all-there", c.Report().Blocks == phantomBlocks, "there are %d blocks", c.Report().Blocks)
}

func commitPhantomFile(t *rig.T, c *rig.Cluster, number int, phantoms map[string]*phantom) (inode uint64) {
	ctx := t.Context()
	session, err := wire.OpenSession.Call(ctx, c.Service, &wire.SessionInfo{})
	t.Must(err)
	renewing, stop := context.WithCancel(ctx)
	defer stop()
	t.Go(func() { _ = renew(renewing, c, session.Session) }) // the commit fails if it does
	var sequence uint64
	call := func() *wire.Call {
		sequence++
		return &wire.Call{Session: session.Session, Sequence: sequence, Floor: sequence}
	}
	made, err := wire.Create.Call(ctx, c.Service, &wire.CreateRequest{Call: call(), Parent: uint64(ids.Root), Name: fmt.Append(nil, number), Mode: 0o100644, Lease: true})
	t.Must(err)
	commit := &wire.CommitRequest{Inode: made.Attr.Inode, Grant: made.Grant}
	for i := range int64(blocksPerFile) {
		b, err := wire.Allocate.Call(ctx, c.Service, &wire.AllocateRequest{Call: call()})
		t.Must(err)
		length := int64(b.Layout.Data) << 20
		commit.Extents = append(commit.Extents, &wire.Extent{Offset: i * length, Length: length, Block: b.Id})
		commit.Ends = append(commit.Ends, &wire.BlockEnd{Block: b.Id, Generation: b.Generation, Length: length})
		for _, at := range b.Shards {
			p := phantoms[at.Node]
			p.mu.Lock()
			p.blocks = append(p.blocks, b.Id<<8|uint64(at.Column))
			p.mu.Unlock()
		}
	}
	commit.Call = call()
	_, err = wire.Commit.Call(ctx, c.Service, commit)
	t.Must(err)
	_, err = wire.CloseSession.Call(ctx, c.Service, &wire.SessionRequest{Call: call()})
	t.Must(err)
	return made.Attr.Inode
}

func renewForEver(t *rig.T, c *rig.Cluster) {
	session, err := wire.OpenSession.Call(t.Context(), c.Service, &wire.SessionInfo{})
	t.Must(err)
	t.Must(renew(t.Context(), c, session.Session))
}

func renew(ctx context.Context, c *rig.Cluster, session uint64) (err error) {
	for err == nil {
		_, err = wire.Renew.Call(ctx, c.Service, &wire.RenewRequest{Session: session})
	}
	return err
}
