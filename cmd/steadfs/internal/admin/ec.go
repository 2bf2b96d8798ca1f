package admin

import (
	"cmp"
	"context"
	"fmt"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/control"
)

func ecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ec",
		GroupID: cli.GroupOperate,
		Short:   "Choose how a directory's data is laid out",
		Example: `  steadfs ec -listPolicies
  steadfs ec -setPolicy -path /archive -policy RS-6-3`,
	}
	cmd.AddCommand(setPolicyCommand(), getPolicyCommand(), unsetPolicyCommand(), listPoliciesCommand())
	return cmd
}

// policyCommand is a subcommand about the file or directory at -path.
func policyCommand(name, short, flags string, run func(ctx context.Context, o *operator, shown string, attr *wire.Attr) error) *cobra.Command {
	cmd := &cobra.Command{Use: name + " -path PATH", Short: short, Example: "  steadfs ec -" + name + " -path /archive" + flags, Args: cobra.NoArgs}
	given := pathFlag(cmd)
	cmd.RunE = operate(func(ctx context.Context, o *operator, _ []string) error {
		path, attr, err := o.Resolve(ctx, *given)
		if err != nil {
			return err
		}
		if kind := attr.Mode & syscall.S_IFMT; kind != syscall.S_IFDIR && kind != syscall.S_IFREG {
			return errs.Invalid.Errorf("%q holds no data: name a directory or a regular file", path)
		}
		return run(ctx, o, cli.Printable(path), attr)
	})
	return cmd
}

func setPolicyCommand() *cobra.Command {
	var name string
	var replicate bool
	cmd := policyCommand("setPolicy", "Set a layout; what exists converts in the background", " -policy RS-6-3",
		func(ctx context.Context, o *operator, shown string, attr *wire.Attr) error {
			cluster, err := wire.Report.Call(ctx, o, new(wire.Empty))
			if err != nil {
				return err
			}
			policy := cluster.DefaultPolicy.Value()
			if replicate {
				name = "replication"
			}
			if replicate || o.cmd.Flag("policy").Changed {
				if policy, err = ids.ParsePolicy(name); err != nil {
					return err
				}
			}
			if _, err := wire.SetPolicy.Call(ctx, o, &wire.SetPolicyRequest{Inode: attr.Inode, Policy: wire.NewLayout(policy)}); err != nil {
				return err
			}
			fmt.Fprintf(o.out, "Set %s erasure coding policy on %s\n", policy.PolicyName(), shown)
			if nodes := control.Staying(cluster); nodes < policy.Shards() {
				fmt.Fprintf(o.cmd.ErrOrStderr(), "Warning: it needs %d DataNodes and %d are in service, so data is written as %s until there are more\n", policy.Shards(), nodes, policy.Narrowed(nodes))
			}
			if policy.Parity < 2 {
				fmt.Fprintf(o.cmd.ErrOrStderr(), "Warning: %s survives the loss of only one DataNode\n", policy)
			}
			return nil
		})
	cmd.Flags().StringVar(&name, "policy", "", "a `NAME` from -listPolicies (default the cluster's)")
	cmd.Flags().BoolVar(&replicate, "replicate", false, "the same as -policy replication")
	cmd.MarkFlagsMutuallyExclusive("policy", "replicate")
	return cmd
}

type policyRow struct {
	Name      string `json:"name"`
	DataNodes int    `json:"datanodes"`
	Survives  int    `json:"survives"`
	// Default means that the cluster gives it to a path that has none.
	Default bool `json:"default,omitempty"`
}

func newPolicyRow(l ids.Layout, isDefault bool) policyRow {
	return policyRow{l.PolicyName(), l.Shards(), l.Parity, isDefault}
}

func getPolicyCommand() *cobra.Command {
	var asJSON bool
	cmd := policyCommand("getPolicy", "Print a path's layout, its own or inherited", "", func(_ context.Context, o *operator, shown string, attr *wire.Attr) error {
		row := newPolicyRow(cmp.Or(attr.Policy.Value(), o.env.Config.Storage.Layout.Layout), attr.Policy == nil)
		switch {
		case asJSON:
			return cli.PrintJSON(o.cmd, row)
		case row.Default:
			fmt.Fprintf(o.out, "The erasure coding policy of %s is unspecified, so it has the default, %s\n", shown, row.Name)
		default:
			fmt.Fprintln(o.out, row.Name)
		}
		return nil
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func unsetPolicyCommand() *cobra.Command {
	return policyCommand("unsetPolicy", "Go back to the parent's layout", "", func(ctx context.Context, o *operator, shown string, attr *wire.Attr) error {
		if _, err := wire.SetPolicy.Call(ctx, o, &wire.SetPolicyRequest{Inode: attr.Inode}); err != nil {
			return err
		}
		fmt.Fprintf(o.out, "Unset erasure coding policy from %s\n", shown)
		return nil
	})
}

func listPoliciesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "listPolicies", Short: "List the layouts", Example: "  steadfs ec -listPolicies", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(*cobra.Command, []string) error {
		if !*asJSON {
			return listPolicies(cmd)
		}
		var rows []policyRow
		for _, l := range ids.Policies {
			rows = append(rows, newPolicyRow(l, false))
		}
		return cli.PrintJSON(cmd, rows)
	}
	return cmd
}

func listPolicies(cmd *cobra.Command) error {
	table := cli.NewTable(cmd.OutOrStdout())
	fmt.Fprintln(table, "NAME\tDATANODES\tSURVIVES\tSPACE")
	for _, l := range ids.Policies {
		fmt.Fprintf(table, "%s\t%d\t%d\t%.2fx\n", l.PolicyName(), l.Shards(), l.Parity, float64(l.Shards())/float64(l.Data))
	}
	return table.Flush()
}
