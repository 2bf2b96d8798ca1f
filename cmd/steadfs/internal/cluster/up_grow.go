package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/ops/members"
)

// growLocal adds the members that up's flags ask for and a serving cluster lacks.
func growLocal(cmd *cobra.Command, cluster local.Cluster, o local.UpOptions, r *local.UpResult) error {
	if r.Created || o.NameNodes+o.JournalNodes+o.DataNodes == 0 {
		return nil
	}
	env := daemon.Env{Config: r.Config, Network: rpc.TCP{}, Log: slog.New(slog.DiscardHandler)}
	return change(cmd, env, &cluster, func(ctx context.Context, c *changing) error {
		cfg, err := c.Current(ctx)
		if err != nil {
			return err
		}
		var plans []members.Plan
		for _, n := range cfg.DataNodes { // Up has put new ones in the file, and started them
			if slices.Contains(r.Started, string(n.Name)) && cfg.Roster().Member(string(n.Name)) == nil {
				plans = append(plans, members.Plan{Role: config.RoleDataNode, Name: string(n.Name)})
			}
		}
		for _, count := range []struct {
			role, plural string
			has, wanted  int
		}{{config.RoleJournalNode, "JournalNodes", len(cfg.JournalNodes), o.JournalNodes}, {config.RoleNameNode, "NameNodes", len(cfg.NameNodes), o.NameNodes}} {
			if count.wanted > 0 && count.wanted < count.has {
				r.Notes = append(r.Notes, fmt.Sprintf("keeping all %d %s: 'steadfs member remove' takes one out", count.has, count.plural))
			}
			for range count.wanted - count.has {
				plans = append(plans, members.Plan{Role: count.role})
			}
		}
		for _, plan := range plans {
			name, err := c.add(ctx, plan, plan.Name != "")
			if err != nil {
				return err
			}
			if plan.Name == "" {
				r.Started = append(r.Started, name)
			}
		}
		if len(plans) > 0 {
			r.Config = cfg.Current()
			if _, nodes, _ := survey.Cluster(ctx, env.Endpoint(), r.Config); survey.Active(nodes) != nil {
				r.Nodes = nodes
			}
		}
		return nil
	})
}
