package control

import (
	"context"
	"fmt"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

// Report is the active NameNode's view of DataNodes and blocks.
func (c *Conn) Report(ctx context.Context) (*wire.ClusterReport, error) {
	return wire.Report.Call(ctx, c, new(wire.Empty))
}

// AwaitReport asks for reports until done accepts one or fails.
func (c *Conn) AwaitReport(ctx context.Context, done func(*wire.ClusterReport) (bool, error)) (*wire.ClusterReport, error) {
	for {
		r, err := c.Report(ctx)
		if err != nil {
			return nil, err
		}
		if ok, err := done(r); ok || err != nil {
			return r, err
		}
		if !pace.Sleep(ctx, poll) {
			return nil, ctx.Err()
		}
	}
}

// Staying counts the DataNodes that are neither dead nor being drained.
func Staying(r *wire.ClusterReport) (count int) {
	for _, n := range r.Datanodes {
		if n.State != wire.DataNodeDead && !n.Draining {
			count++
		}
	}
	return count
}

// FindDataNode returns the part of r that is about the DataNode with this name.
func FindDataNode(r *wire.ClusterReport, name string) (*wire.DataNodeReport, error) {
	var names []string
	for _, n := range r.Datanodes {
		if n.Name == name {
			return n, nil
		}
		names = append(names, overview.Printable(n.Name))
	}
	return nil, errs.NotFound.Errorf("there is no DataNode named %q: use one of %s", name, strings.Join(names, ", "))
}

// Decommission begins to move every shard off a DataNode, unless too few would stay.
func (c *Conn) Decommission(ctx context.Context, r *wire.ClusterReport, node *wire.DataNodeReport) error {
	if needed := r.DefaultPolicy.Value().Parity + 1; !node.Draining && node.State != wire.DataNodeDead && Staying(r) <= needed {
		return fmt.Errorf("fewer than %d DataNodes would stay in service, too few to survive %d losses: add one first", needed, needed-1)
	}
	_, err := wire.Drain.Call(ctx, c, &wire.DrainRequest{Node: node.Name, Drain: true})
	return err
}

// Rebalance evens out the DataNodes, and returns once no shard is moving.
func (c *Conn) Rebalance(ctx context.Context) error {
	for {
		reply, err := wire.Rebalance.Call(ctx, c, new(wire.Empty))
		if err != nil || reply.Moving == 0 {
			return err
		}
		if !pace.Sleep(ctx, poll) {
			return ctx.Err()
		}
	}
}
