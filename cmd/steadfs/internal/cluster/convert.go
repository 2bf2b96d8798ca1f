package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/ops/host"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/metadata"
)

func convertCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "convert [POLICY]",
		GroupID: cli.GroupOperate,
		Short:   "Change a stopped cluster's HA policy",
		Long: `Moves the journal to where POLICY keeps it, closes the old one and rewrites the
config file. POLICY is replicated, shared-store or standalone. If it is cut short,
run it again.

A cluster that 'steadfs up' made gets the nodes that it then lacks. For any other,
describe the new cluster in a file beside the old, and name that with --to.`,
		Example: `  steadfs convert shared-store --dir /srv/steadfs
  steadfs convert --to /etc/steadfs/new.toml`,
		Args: cobra.MaximumNArgs(1),
	}
	cli.AddDirFlag(cmd)
	file := cmd.Flags().String("to", "", "the new config `FILE`, which replaces the old")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (len(args) == 1) == (*file != "") {
			return cli.ExitWith(cli.ExitUsage, errors.New("name either a POLICY (replicated, shared-store or standalone), or a config file with --to"))
		}
		policy := strings.Join(args, "")
		if err := config.CheckPolicy(policy); *file == "" && err != nil {
			return cli.ExitWith(cli.ExitUsage, err)
		}
		return convert(cmd, policy, *file)
	}
	return cmd
}

func convert(cmd *cobra.Command, policy, file string) error {
	if cmd.Flag("dir").Changed {
		cluster, err := cli.LocalCluster(cmd)
		if err == nil {
			err = cmd.Flag("config").Value.Set(cluster.ConfigPath())
		}
		if err != nil {
			return err
		}
	}
	env, err := cli.ClientEnv(cmd)
	if err != nil {
		return err
	}
	path, _ := cli.ConfigPath(cmd) // cli.ClientEnv has just read it
	env.Formatted = disk.RegisterBeside(path)
	env.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError}))
	cluster, isLocal := local.Of(path)
	if isLocal {
		release, err := cluster.HoldStopped(cmd.Context())
		if err != nil {
			return err
		}
		defer release()
	} else if file == "" {
		return fmt.Errorf("only a cluster that 'steadfs up' made can be converted by naming a policy: copy %s, change the copy, and name it with --to", path)
	}
	var ports local.Ports
	defer ports.Close()
	var noPort error
	to, save, err := config.Draft(path, cmp.Or(file, path), func(cfg *config.Config) {
		if file == "" {
			cfg.ListMembers(env.Config.Roster())
			local.SetPolicy(cfg, policy)
			noPort = ports.Assign(cfg)
		}
	})
	switch from := env.Config; {
	case err != nil || noPort != nil:
		return cmp.Or(noPort, err)
	case to.Cluster != from.Cluster:
		return fmt.Errorf("%s describes cluster %q, not %q: keep the cluster-id", file, to.Cluster, from.Cluster)
	case to.HA.Policy == from.HA.Policy:
		return fmt.Errorf("the cluster's policy is already %s: name another", to.HA.Policy)
	}
	current, err := metadata.Convert(cmd.Context(), env, to, nodesHere(cmd.Context(), env, to))
	if err == nil {
		err = save()
	}
	if err == nil {
		err = to.RememberConversion()
	}
	if err != nil {
		return err
	}
	w := cmd.OutOrStdout()
	fmt.Fprintf(w, "Converted the cluster from %s to %s, and rewrote %s.\n", env.Config.HA.Policy, to.HA.Policy, cli.Printable(path))
	if len(current) > 0 && len(current) < len(to.NameNodes) {
		fmt.Fprintf(w, "Start %s with the other NameNodes: they will copy its state.\n", current[0])
	}
	if !isLocal {
		fmt.Fprintln(w, "Copy that file to every other machine before you start it.")
	}
	return nil
}

// nodesHere lists this machine's nodes, before and after.
func nodesHere(ctx context.Context, env daemon.Env, to *config.Config) (names []ids.Node) {
	before, _ := host.Share(ctx, env.Config, "") // having none is Convert's to refuse
	after, _ := host.Share(ctx, to, "")
	for _, n := range slices.Concat(before, after) {
		names = append(names, n.Name)
	}
	return names
}
