package cluster

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/ops/overview"
	"github.com/steadfs/steadfs/internal/ops/site"
)

func upCommand() *cobra.Command {
	o := local.UpOptions{CheckElection: ha.Probe}
	var detach bool
	cmd := &cobra.Command{
		Use:     "up MOUNTPOINT",
		GroupID: cli.GroupUse,
		Short:   "Start a whole cluster on this machine and mount it",
		Long: `Creates or reopens a cluster of 2 NameNodes, 2 ZKFCs, 3 JournalNodes and
5 DataNodes, each its own process on loopback, and mounts it on an empty
directory. Run again on a live cluster, it starts whatever is missing, and adds
the members that the flags ask for.`,
		Example: `  steadfs up ~/steadfs
  steadfs up /mnt/fs --dir /srv/steadfs --zookeeper 127.0.0.1:2181 --detach
  steadfs up /mnt/fs --ha-policy shared-store --colocated-backups 1`,
		Args: cli.OneMountpoint,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkUpFlags(cmd, &o); err != nil {
				return cli.ExitWith(cli.ExitUsage, err)
			}
			cluster, err := cli.LocalCluster(cmd)
			if err != nil {
				return err
			}
			if o.Mountpoint, err = mountpoint.Resolve(args[0]); err != nil {
				return err
			}
			result, err := cluster.Up(cmd.Context(), o)
			if err != nil {
				return err
			}
			if err := growLocal(cmd, cluster, o, result); err != nil {
				result.Failed = errors.Join(result.Failed, err)
			}
			ready := func() { printWelcome(cmd.OutOrStdout(), cluster, o, result, detach) }
			if detach {
				ready()
				return result.Failed
			}
			if stopped, err := cluster.Attend(cmd.Context(), ready); stopped || err != nil {
				return errors.Join(err, result.Failed)
			}
			return errors.Join(stopCluster(cmd, cluster), result.Failed)
		},
	}
	cli.AddDirFlag(cmd)
	flags := cmd.Flags()
	flags.IntVar(&o.DataNodes, "datanodes", 0, "run `N` DataNodes (default 5, or as many as the cluster has)")
	flags.IntVar(&o.NameNodes, "namenodes", 0, "run `N` NameNodes (default 2, or as many as the cluster has)")
	flags.IntVar(&o.JournalNodes, "journalnodes", 0, "run `N` JournalNodes, an odd number (default 3, or as many as the cluster has)")
	flags.StringSliceVar(&o.ZooKeeper, "zookeeper", nil, "elect through the ZooKeeper servers at `HOST:PORT,...[/CHROOT]`; \"\" goes back to the file lock")
	flags.StringVar(&o.Policy, "ha-policy", "", "a new cluster's HA `POLICY`: replicated (the default), shared-store or standalone")
	flags.Int("colocated-backups", 0, "make each DataNode offer to carry `N` backup NameNodes (default none, or as many as it does)")
	flags.BoolVar(&detach, "detach", false, "return once the mount answers, leaving the cluster running")
	flags.BoolVar(&o.NoRestart, "no-restart", false, "leave dead daemons dead")
	return cmd
}

func checkUpFlags(cmd *cobra.Command, o *local.UpOptions) error {
	if cmd.Flag("datanodes").Changed && (o.DataNodes < 1 || o.DataNodes > local.MaxDataNodes) {
		return fmt.Errorf("--datanodes %d is out of range: use 1 to %d", o.DataNodes, local.MaxDataNodes)
	}
	if cmd.Flag("namenodes").Changed && (o.NameNodes < 1 || o.NameNodes > local.MaxNameNodes) {
		return fmt.Errorf("--namenodes %d is out of range: use 1 to %d", o.NameNodes, local.MaxNameNodes)
	}
	if n := o.JournalNodes; cmd.Flag("journalnodes").Changed && (n < config.MinVoters || n > config.MaxJournalNodes || n%2 == 0) {
		return fmt.Errorf("--journalnodes %d is out of range: use an odd number from %d to %d", n, config.MinVoters, config.MaxJournalNodes)
	}
	if err := config.CheckPolicy(o.Policy); cmd.Flag("ha-policy").Changed && err != nil {
		return fmt.Errorf("--ha-policy: %w", err)
	}
	if n, _ := cmd.Flags().GetInt("colocated-backups"); n < 0 || n > config.MaxBackups {
		return fmt.Errorf("--colocated-backups %d is out of range: use 0 to %d", n, config.MaxBackups)
	} else if cmd.Flag("colocated-backups").Changed {
		o.Backups = &n
	}
	for i := range o.ZooKeeper {
		o.ZooKeeper[i] = strings.TrimSpace(o.ZooKeeper[i])
	}
	if err := config.Ensemble(o.ZooKeeper).Check(); err != nil {
		return fmt.Errorf("--zookeeper: %w", err)
	}
	return nil
}

func printWelcome(w io.Writer, cluster local.Cluster, o local.UpOptions, r *local.UpResult, detach bool) {
	switch {
	case r.Created:
		fmt.Fprintf(w, "Created a cluster in %s\n", cli.Printable(cluster.Dir))
	case len(r.Started) == 0:
		fmt.Fprintf(w, "The cluster in %s was already running\n", cli.Printable(cluster.Dir))
	case r.WasRunning:
		fmt.Fprintf(w, "Started %s in %s\n", strings.Join(r.Started, ", "), cli.Printable(cluster.Dir))
	default:
		fmt.Fprintf(w, "Reopened the cluster in %s\n", cli.Printable(cluster.Dir))
	}
	fmt.Fprintln(w)
	printNodes(w, overview.Nodes(r.Nodes))
	for _, note := range r.Notes {
		fmt.Fprintf(w, "Note: %s\n", note)
	}
	if r.Failed != nil && !detach { // otherwise it is the command's error, which follows at once
		fmt.Fprintf(w, "Warning: %v\n", r.Failed)
	}
	self, withConfig, withDir := cli.ShellWord(os.Args[0]), "", ""
	if dir, _ := local.DefaultDir(); dir != cluster.Dir || os.Getenv("STEADFS_CONFIG") != "" {
		withConfig, withDir = " --config "+cli.ShellWord(cluster.ConfigPath()), " --dir "+cli.ShellWord(cluster.Dir)
	}
	fmt.Fprintf(w, "\nMounted at %s, with the %s. Try:\n", cli.Printable(o.Mountpoint), describeHA(r.Config.HA))
	fmt.Fprintf(w, "  cp -r /usr/share/doc %s &\n", cli.ShellWord(o.Mountpoint))
	fmt.Fprintf(w, "  kill -9 %d    # the active NameNode; the copy carries on\n", survey.Active(r.Nodes).GetPid())
	fmt.Fprintf(w, "  %s status%s\n", self, withConfig)
	offerPage(w, r.Config, survey.Active(r.Nodes).GetName())
	if detach {
		fmt.Fprintf(w, "Stop it with: %s down%s\n", self, withDir)
	} else {
		fmt.Fprintln(w, "Ctrl-C stops it and keeps the data.")
	}
}

func describeHA(ha config.HA) string {
	if ha.Policy != config.PolicyReplicated {
		return ha.Policy + " policy"
	}
	return ha.Election + " election"
}

// offerPage prints the link to a standby's page, if there is one: that stays up
// when the user tries killing the active.
func offerPage(w io.Writer, cfg *config.Config, active string) {
	links, _ := site.PageLinks(cfg) // a cluster may have no page
	for i, link := range links {
		if link.NameNode != active || i == len(links)-1 {
			fmt.Fprintf(w, "Status page: %s\n", link.URL)
			return
		}
	}
}
