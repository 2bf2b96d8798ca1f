package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/control"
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
		r, err := o.Report(ctx)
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
			return cli.PrintJSON(cmd, struct {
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

func (o *operator) printReport(r *wire.ClusterReport, space *wire.Space, rows []dataNodeRow) error {
	status := overview.NewStorage(r)
	fmt.Fprintf(o.out, "Configured Capacity: %s of files, in layout %s\n", cli.SizeText(space.Total), cmp.Or(status.WriteLayout, status.Layout))
	fmt.Fprintf(o.out, "DFS Remaining: %s of files\n", cli.SizeText(space.Free))
	fmt.Fprintf(o.out, "DFS Used: %s of disk\n", cli.SizeText(status.UsedBytes))
	fmt.Fprintf(o.out, "Blocks: %d\nUnder replicated blocks: %d\nMissing blocks: %d\nPending orders: %d\n", r.Blocks, r.DegradedBlocks, r.MissingBlocks, r.Orders)
	for _, warning := range status.Warnings() {
		fmt.Fprintf(o.out, "Warning: %s\n", warning)
	}
	table := cli.NewTable(o.out)
	for _, state := range []string{wire.DataNodeLive, wire.DataNodeSilent, wire.DataNodeDead} {
		group := slices.DeleteFunc(slices.Clone(rows), func(n dataNodeRow) bool { return n.State != state })
		if len(group) > 0 {
			fmt.Fprintf(table, "\n%s datanodes (%d):\n", strings.ToUpper(state[:1])+state[1:], len(group))
			fmt.Fprintln(table, "NAME\tADDRESS\tRACK\tSERVICE\tUSED\tFREE\tSHARDS\tFAILED DISKS")
		}
		for _, n := range group {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%d\n", cli.Printable(n.Name), cli.Printable(n.Address), cli.Printable(cmp.Or(n.Rack, "-")),
				n.Service, cli.SizeText(n.Used), cli.SizeText(n.Free), n.Shards, n.FailedDisks)
		}
	}
	return table.Flush()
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
		r, err := o.Report(ctx)
		if err != nil {
			return err
		}
		node, err := control.FindDataNode(r, args[0])
		if err != nil {
			return err
		}
		if err := o.Decommission(ctx, r, node); err != nil {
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
	bar := cli.NewProgressBar(o.cmd.ErrOrStderr())
	_, err := o.AwaitReport(ctx, func(r *wire.ClusterReport) (bool, error) {
		now, err := control.FindDataNode(r, node.Name)
		if err != nil {
			return false, err
		}
		if !now.Draining {
			return false, errors.New("it has been put back in service")
		}
		bar.Show(max(node.Used-now.Used, 0), node.Used)
		return now.Drained, nil
	})
	if bar.Clear(); err == nil {
		fmt.Fprintf(o.out, "%s is decommissioned: no data depends on it, and it can be stopped\n", node.Name)
	}
	return err
}

func recommission(ctx context.Context, o *operator, args []string) error {
	r, err := o.Report(ctx)
	if err != nil {
		return err
	}
	if _, err := control.FindDataNode(r, args[0]); err != nil {
		return err
	}
	if _, err := wire.Drain.Call(ctx, o, &wire.DrainRequest{Node: args[0]}); err != nil {
		return err
	}
	fmt.Fprintf(o.out, "%s is in service\n", args[0])
	return nil
}

func rebalance(ctx context.Context, o *operator, _ []string) error {
	err := o.Rebalance(ctx)
	if err == nil {
		fmt.Fprintln(o.out, "The cluster is balanced")
	}
	return err
}
