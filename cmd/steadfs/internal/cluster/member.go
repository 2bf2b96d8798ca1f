package cluster

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/control"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/ops/members"
)

func memberCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "member",
		GroupID: cli.GroupOperate,
		Short:   "List, add, remove and replace NameNodes, JournalNodes and DataNodes",
		Long: `Changes a running cluster, with no restart and no remount. A change that would lose
the quorum or data is refused. One that has begun goes on if the command is interrupted.`,
		Example: `  steadfs member list
  steadfs member replace jn2 host4`,
	}
	cmd.AddCommand(memberListCommand(), memberAddCommand(), memberRemoveCommand(), memberReplaceCommand())
	return cmd
}

// changing is one run of a command on the roster.
type changing struct {
	members.Changer
	cmd *cobra.Command
	out io.Writer
	// local is nil unless up made the cluster.
	local *local.Cluster
}

func change(cmd *cobra.Command, env daemon.Env, cluster *local.Cluster, run func(context.Context, *changing) error) error {
	return control.With(cmd.Context(), env, func(ctx context.Context, conn *control.Conn) error {
		c := &changing{members.Changer{Env: env, Active: conn}, cmd, cmd.OutOrStdout(), cluster}
		c.Say = func(news string) { fmt.Fprintln(c.out, cli.Printable(news)) }
		c.Failover = func(ctx context.Context, from, to ids.Node) error {
			admin := ha.NewAdmin(env.Current())
			defer admin.Close()
			return admin.Failover(ctx, from, to, ha.FailoverOptions{})
		}
		return run(ctx, c)
	})
}

// onRoster makes a RunE of run, whose context lasts for as long as a NameNode serves.
func onRoster(run func(ctx context.Context, c *changing, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		env, err := cli.ClientEnv(cmd)
		if err != nil {
			return err
		}
		var cluster *local.Cluster
		path, _ := cli.ConfigPath(cmd) // cli.ClientEnv has just read it
		if found, ok := local.Of(path); ok {
			cluster = &found
		}
		return change(cmd, env, cluster, func(ctx context.Context, c *changing) error { return run(ctx, c, args) })
	}
}

func memberListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the members, and how far each change has come", Example: "  steadfs member list --json", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = onRoster(func(ctx context.Context, c *changing, _ []string) error {
		rows, err := c.List(ctx, "")
		if err != nil {
			return err
		}
		removed := append([]string{}, c.Env.Config.Current().Roster().GetRemoved()...)
		if *asJSON {
			return cli.PrintJSON(cmd, map[string]any{"members": rows, "removed": removed})
		}
		table := cli.NewTable(c.out)
		fmt.Fprintln(table, "NAME\tROLE\tADDRESS\tSTANDING\tSTATE\tDETAIL")
		for _, r := range rows {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", r.Name, r.Role, cli.Printable(r.Address), r.Standing, r.State, cli.Printable(cmp.Or(r.Detail, "-")))
		}
		if len(removed) > 0 {
			fmt.Fprintf(table, "\nRemoved: %s\n", cli.Printable(strings.Join(removed, ", ")))
		}
		return table.Flush()
	})
	return cmd
}

func addPlanFlags(cmd *cobra.Command, plan *members.Plan) {
	cmd.Flags().StringVar(&plan.Name, "name", "", "the new member's `NAME` (default the next free one, such as jn4)")
	cmd.Flags().StringSliceVar(&plan.Dirs, "dirs", nil, "its data `DIR,...` on its host, one for each disk of a DataNode (default as another of its role has them)")
	cmd.Flags().StringVar(&plan.Rack, "rack", "", "a DataNode's `RACK`")
}

func memberAddCommand() *cobra.Command {
	var plan members.Plan
	cmd := &cobra.Command{
		Use:   "add ROLE [HOST[:PORT]]",
		Short: "Add a namenode, journalnode or datanode, and wait until it does its part",
		Long: `Adds a member on a server of the cluster, whose 'steadfs node' then starts it. A machine
that is no server yet needs 'steadfs join' first. A cluster that 'steadfs up' made needs no HOST.`,
		Example: `  steadfs member add journalnode host4
  steadfs member add datanode host4 --dirs /data/1/steadfs,/data/2/steadfs`,
		Args: cobra.RangeArgs(1, 2),
	}
	addPlanFlags(cmd, &plan)
	detach := cmd.Flags().Bool("detach", false, "start nothing, and return at once; 'steadfs member list' shows the progress")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if err := members.CheckRole(args[0]); err != nil {
			return cli.ExitWith(cli.ExitUsage, err)
		}
		return nil
	}
	cmd.RunE = onRoster(func(ctx context.Context, c *changing, args []string) error {
		plan.Role, plan.Host = args[0], strings.Join(args[1:], "")
		_, err := c.add(ctx, plan, *detach)
		if err == nil && !*detach {
			c.noteEvenVoters()
		}
		return err
	})
	return cmd
}

func (c *changing) add(ctx context.Context, plan members.Plan, detach bool) (name string, err error) {
	cfg, err := c.Current(ctx)
	if err != nil {
		return "", err
	}
	var ports local.Ports
	defer ports.Close()
	if c.local != nil {
		plan.Spare = ports.Spare(cfg)
	}
	m, err := plan.Member(cfg)
	if err == nil {
		err = c.Add(ctx, m)
	}
	if err != nil {
		return "", err
	}
	if c.Say(fmt.Sprintf("Adding the %s %s at %s", m.Role, m.Name, m.Address)); detach {
		return m.Name, nil
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if c.local != nil {
		err = c.local.StartMember(ctx, cfg.Current(), ids.Node(m.Name), fail)
	}
	if err == nil {
		err = c.Await(ctx, m.Name, false)
	}
	if err != nil {
		return "", cmp.Or(context.Cause(ctx), err)
	}
	c.Say(m.Name + " is a member")
	return m.Name, nil
}

// noteEvenVoters speaks up if the command has left their number even.
func (c *changing) noteEvenVoters() {
	now := c.Env.Config.Current().Voters()
	if voters := len(now.Names()); now != c.Env.Config.Voters() && voters%2 == 0 {
		c.Say(fmt.Sprintf("Note: %d JournalNodes survive no more losses than %d: add or remove one more", voters, voters-1))
	}
}

func memberRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Take a member out for good, once the cluster can do without it",
		Long: `Moves a DataNode's shards, takes a JournalNode out of the quorum, or hands an active
NameNode's part to a standby. The member then stops, and its name is refused for ever.
Its directory is left as it is. Until it has left, 'steadfs member add' takes it back.`,
		Example: "  steadfs member remove dn3",
		Args:    cobra.ExactArgs(1),
	}
	detach := cmd.Flags().Bool("detach", false, "return at once; 'steadfs member list' shows the progress")
	cmd.RunE = onRoster(func(ctx context.Context, c *changing, args []string) error {
		err := c.remove(ctx, args[0], *detach)
		if err == nil && !*detach {
			c.noteEvenVoters()
		}
		return err
	})
	return cmd
}

func (c *changing) remove(ctx context.Context, name string, detach bool) error {
	if err := c.Remove(ctx, name); err != nil {
		return err
	}
	if c.Say("Removing " + name); detach {
		return nil
	}
	err := c.Await(ctx, name, true)
	if err == nil {
		c.Say(name + " is removed, and its directory is no longer needed")
	}
	return err
}

func memberReplaceCommand() *cobra.Command {
	var plan members.Plan
	cmd := &cobra.Command{
		Use:     "replace NAME [HOST[:PORT]]",
		Short:   "Add a member of the same role, and then remove this one, dead or alive",
		Long:    "Is 'member add' and then 'member remove'. If it is cut short, run it again with the new member's --name.",
		Example: "  steadfs member replace jn2 host4",
		Args:    cobra.RangeArgs(1, 2),
	}
	addPlanFlags(cmd, &plan)
	cmd.RunE = onRoster(func(ctx context.Context, c *changing, args []string) error {
		cfg, err := c.Current(ctx)
		if err != nil {
			return err
		}
		old := (&wire.Roster{Members: cfg.Describe()}).Member(args[0])
		switch {
		case old == nil:
			return errs.NotFound.Errorf("there is no member named %q: see 'steadfs member list'", args[0])
		case plan.Name == old.Name:
			return errs.Invalid.Errorf("the new member needs another name than %s", old.Name)
		case old.Role == config.RoleDataNode && len(args) == 1:
			plan.Rack = cmp.Or(plan.Rack, old.Rack)
		}
		plan.Role, plan.Host = old.Role, strings.Join(args[1:], "")
		if _, err := c.add(ctx, plan, false); err != nil {
			return err
		}
		return c.remove(ctx, old.Name, false)
	})
	return cmd
}
