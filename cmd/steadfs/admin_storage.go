package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

func adminStorageCommands() []*cobra.Command {
	return []*cobra.Command{reportCommand(), safeModeCommand(), decommissionCommand(), {
		Use: "recommission NAME", Short: "Put a decommissioned DataNode back in service", Example: "  steadfs admin recommission dn3",
		Args: cobra.ExactArgs(1), RunE: operate(recommission),
	}, {
		Use: "rebalance", Short: "Even out the DataNodes, and wait for that", Example: "  steadfs admin rebalance",
		Args: cobra.NoArgs, RunE: operate(rebalance),
	}}
}

func (o *operator) report(ctx context.Context) (*wire.ClusterReport, error) {
	return wire.Report.Call(ctx, o, new(wire.Empty))
}

// staying counts the DataNodes that are neither dead nor being drained.
func staying(r *wire.ClusterReport) (count int) {
	for _, n := range r.Datanodes {
		if n.State != wire.DataNodeDead && !n.Draining {
			count++
		}
	}
	return count
}

// The values of dataNodeRow.Service.
const (
	inService       = "in-service"
	decommissioning = "decommissioning"
	decommissioned  = "decommissioned"
)

type dataNodeRow struct {
	Name        string `json:"name"`
	Address     string `json:"address"`
	Rack        string `json:"rack"`
	State       string `json:"state"`
	Service     string `json:"service"`
	Capacity    int64  `json:"capacity_bytes"`
	Used        int64  `json:"used_bytes"`
	Free        int64  `json:"free_bytes"`
	Shards      uint64 `json:"shards"`
	FailedDisks uint32 `json:"failed_disks"`
}

func newDataNodeRow(n *wire.DataNodeReport) dataNodeRow {
	row := dataNodeRow{n.Name, n.Address, n.Rack, n.State, inService, n.Capacity, n.Used, n.Free, n.Shards, n.FailedDisks}
	if n.Drained {
		row.Service = decommissioned
	} else if n.Draining {
		row.Service = decommissioning
	}
	return row
}

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "report", Short: "Show space, blocks and every DataNode", Example: "  steadfs admin report -dead", Args: cobra.NoArgs}
	live := cmd.Flags().Bool("live", false, "list the live DataNodes")
	dead := cmd.Flags().Bool("dead", false, "list the silent and dead DataNodes")
	leaving := cmd.Flags().Bool("decommissioning", false, "list the DataNodes that are being drained")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = operate(func(ctx context.Context, o *operator, _ []string) error {
		r, err := o.report(ctx)
		if err != nil {
			return err
		}
		rows, all := []dataNodeRow{}, !*live && !*dead && !*leaving
		for _, n := range r.Datanodes {
			row := newDataNodeRow(n)
			if isLive := n.State == wire.DataNodeLive; all || *live && isLive || *dead && !isLive || *leaving && row.Service == decommissioning {
				rows = append(rows, row)
			}
		}
		if *asJSON {
			return printJSON(cmd, struct {
				*overview.Storage
				Orders    uint64        `json:"pending_orders"`
				DataNodes []dataNodeRow `json:"datanodes"`
			}{overview.NewStorage(r), r.Orders, rows})
		}
		space, err := wire.GetSpace.Call(ctx, o, new(wire.Empty))
		if err != nil {
			return err
		}
		return o.printReport(r, space, rows)
	})
	return cmd
}

func sizeText(n int64) string { return humanize.IBytes(uint64(n)) }

func (o *operator) printReport(r *wire.ClusterReport, space *wire.Space, rows []dataNodeRow) error {
	status := overview.NewStorage(r)
	fmt.Fprintf(o.out, "Configured Capacity: %s of files, in layout %s\n", sizeText(space.Total), cmp.Or(status.WriteLayout, status.Layout))
	fmt.Fprintf(o.out, "DFS Remaining: %s of files\n", sizeText(space.Free))
	fmt.Fprintf(o.out, "DFS Used: %s of disk\n", sizeText(status.UsedBytes))
	fmt.Fprintf(o.out, "Blocks: %d\nUnder replicated blocks: %d\nMissing blocks: %d\nPending orders: %d\n", r.Blocks, r.DegradedBlocks, r.MissingBlocks, r.Orders)
	for _, warning := range status.Warnings() {
		fmt.Fprintf(o.out, "Warning: %s\n", warning)
	}
	table := tabwriter.NewWriter(o.out, 0, 0, 2, ' ', 0)
	for _, state := range []string{wire.DataNodeLive, wire.DataNodeSilent, wire.DataNodeDead} {
		group := slices.DeleteFunc(slices.Clone(rows), func(n dataNodeRow) bool { return n.State != state })
		if len(group) > 0 {
			fmt.Fprintf(table, "\n%s datanodes (%d):\n", strings.ToUpper(state[:1])+state[1:], len(group))
			fmt.Fprintln(table, "NAME\tADDRESS\tRACK\tSERVICE\tUSED\tFREE\tSHARDS\tFAILED DISKS")
		}
		for _, n := range group {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%d\n", printable(n.Name), printable(n.Address), printable(cmp.Or(n.Rack, "-")),
				n.Service, sizeText(n.Used), sizeText(n.Free), n.Shards, n.FailedDisks)
		}
	}
	return table.Flush()
}

func (o *operator) awaitReport(ctx context.Context, done func(*wire.ClusterReport) (bool, error)) (*wire.ClusterReport, error) {
	for {
		r, err := o.report(ctx)
		if err != nil {
			return nil, err
		}
		if ok, err := done(r); ok || err != nil {
			return r, err
		}
		if !pace.Sleep(ctx, operatorPoll) {
			return nil, ctx.Err()
		}
	}
}

func findDataNode(r *wire.ClusterReport, name string) (*wire.DataNodeReport, error) {
	var names []string
	for _, n := range r.Datanodes {
		if n.Name == name {
			return n, nil
		}
		names = append(names, printable(n.Name))
	}
	return nil, errs.NotFound.Errorf("there is no DataNode named %q: use one of %s", name, strings.Join(names, ", "))
}

func decommissionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "decommission NAME",
		Short:   "Move every shard off a DataNode, and wait until it can be stopped",
		Example: "  steadfs admin decommission dn3",
		Args:    cobra.ExactArgs(1),
	}
	detach := cmd.Flags().Bool("detach", false, "return at once; 'steadfs admin report' shows the progress")
	cmd.RunE = operate(func(ctx context.Context, o *operator, args []string) error {
		r, err := o.report(ctx)
		if err != nil {
			return err
		}
		node, err := findDataNode(r, args[0])
		if err != nil {
			return err
		}
		if needed := r.DefaultPolicy.Value().Parity + 1; !node.Draining && node.State != wire.DataNodeDead && staying(r) <= needed {
			return fmt.Errorf("fewer than %d DataNodes would stay in service, too few to survive %d losses: add one first", needed, needed-1)
		}
		if _, err := wire.Drain.Call(ctx, o, &wire.DrainRequest{Node: node.Name, Drain: true}); err != nil {
			return err
		}
		if len(r.Holds) > 0 {
			fmt.Fprintln(o.out, "Blocks that a hold keeps move too, and wait for it to end if no node can take them: see 'steadfs admin holds'")
		}
		if fmt.Fprintf(o.out, "Decommissioning %s, which holds %d shards\n", node.Name, node.Shards); *detach {
			return nil
		}
		return o.awaitDrained(ctx, node)
	})
	return cmd
}

func (o *operator) awaitDrained(ctx context.Context, node *wire.DataNodeReport) error {
	bar := newProgressBar(o.cmd.ErrOrStderr())
	_, err := o.awaitReport(ctx, func(r *wire.ClusterReport) (bool, error) {
		now, err := findDataNode(r, node.Name)
		if err != nil {
			return false, err
		}
		if !now.Draining {
			return false, errors.New("it has been put back in service")
		}
		bar.show(max(node.Used-now.Used, 0), node.Used)
		return now.Drained, nil
	})
	if bar.clear(); err == nil {
		fmt.Fprintf(o.out, "%s is decommissioned: no data depends on it, and it can be stopped\n", node.Name)
	}
	return err
}

func recommission(ctx context.Context, o *operator, args []string) error {
	r, err := o.report(ctx)
	if err != nil {
		return err
	}
	if _, err := findDataNode(r, args[0]); err != nil {
		return err
	}
	if _, err := wire.Drain.Call(ctx, o, &wire.DrainRequest{Node: args[0]}); err != nil {
		return err
	}
	fmt.Fprintf(o.out, "%s is in service\n", args[0])
	return nil
}

func rebalance(ctx context.Context, o *operator, _ []string) error {
	for {
		reply, err := wire.Rebalance.Call(ctx, o, new(wire.Empty))
		if err != nil {
			return err
		}
		if reply.Moving == 0 {
			fmt.Fprintln(o.out, "The cluster is balanced")
			return nil
		}
		if !pace.Sleep(ctx, operatorPoll) {
			return ctx.Err()
		}
	}
}
