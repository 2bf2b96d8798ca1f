package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

func init() { register(upCommand) }

func upCommand() *cobra.Command {
	o := local.UpOptions{CheckElection: ha.Probe}
	var detach bool
	cmd := &cobra.Command{
		Use:     "up MOUNTPOINT",
		GroupID: groupUse,
		Short:   "Start a whole cluster on this machine and mount it",
		Long: `Creates or reopens a cluster of 2 NameNodes, 2 ZKFCs, 3 JournalNodes and
5 DataNodes, each its own process on loopback, and mounts it on an empty
directory. Run again on a live cluster, it starts whatever is missing.`,
		Example: `  steadfs up ~/steadfs
  steadfs up /mnt/fs --dir /srv/steadfs --zookeeper 127.0.0.1:2181 --detach
  steadfs up /mnt/fs --ha-policy shared-store --colocated-backups 1`,
		Args: oneMountpoint,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkUpFlags(cmd, &o); err != nil {
				return exitWith(exitUsage, err)
			}
			cluster, err := localCluster(cmd)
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
	addDirFlag(cmd)
	flags := cmd.Flags()
	flags.IntVar(&o.DataNodes, "datanodes", 0, "run `N` DataNodes (default 5, or as many as the cluster has)")
	flags.StringSliceVar(&o.ZooKeeper, "zookeeper", nil, "elect through the ZooKeeper servers at `HOST:PORT,...[/CHROOT]`; \"\" goes back to the file lock")
	flags.StringVar(&o.Policy, "ha-policy", "", "a new cluster's HA `POLICY`: replicated (the default), shared-store or standalone")
	flags.Int("colocated-backups", 0, "make each DataNode offer to carry `N` backup NameNodes (default none, or as many as it does)")
	flags.BoolVar(&detach, "detach", false, "return once the mount answers, leaving the cluster running")
	flags.BoolVar(&o.NoRestart, "no-restart", false, "leave dead daemons dead")
	return cmd
}

func oneMountpoint(_ *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return errors.New("name one MOUNTPOINT, an empty directory")
	}
	return nil
}

func checkUpFlags(cmd *cobra.Command, o *local.UpOptions) error {
	if cmd.Flag("datanodes").Changed && (o.DataNodes < 1 || o.DataNodes > local.MaxDataNodes) {
		return fmt.Errorf("--datanodes %d is out of range: use 1 to %d", o.DataNodes, local.MaxDataNodes)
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

func addDirFlag(cmd *cobra.Command) {
	cmd.Flags().String("dir", "", "the cluster's directory `DIR` (default that of the config file, else ~/.local/share/steadfs)")
}

// localCluster returns the cluster that --dir names, or else the config file.
func localCluster(cmd *cobra.Command) (local.Cluster, error) {
	path, err := localConfigPath(cmd)
	if dir := cmd.Flag("dir"); dir.Changed {
		if dir.Value.String() == "" {
			return local.Cluster{}, errors.New("--dir is empty: name a directory, or leave it out")
		}
		cluster, err := local.At(dir.Value.String())
		if err == nil && cmd.Flag("config").Changed && path != cluster.ConfigPath() {
			err = errors.New("--dir and --config name different clusters: leave one out")
		}
		return cluster, err
	}
	if err != nil {
		return local.Cluster{}, err
	}
	if cluster, ok := local.Of(path); ok {
		return cluster, nil
	}
	if filepath.Base(path) != local.ConfigFile {
		return local.Cluster{}, fmt.Errorf("%s is not a local cluster's %s: name the cluster's directory with --dir", path, local.ConfigFile)
	}
	return local.At(filepath.Dir(path))
}

func printWelcome(w io.Writer, cluster local.Cluster, o local.UpOptions, r *local.UpResult, detach bool) {
	switch {
	case r.Created:
		fmt.Fprintf(w, "Created a cluster in %s\n", printable(cluster.Dir))
	case len(r.Started) == 0:
		fmt.Fprintf(w, "The cluster in %s was already running\n", printable(cluster.Dir))
	case r.WasRunning:
		fmt.Fprintf(w, "Started %s in %s\n", strings.Join(r.Started, ", "), printable(cluster.Dir))
	default:
		fmt.Fprintf(w, "Reopened the cluster in %s\n", printable(cluster.Dir))
	}
	fmt.Fprintln(w)
	printNodes(w, overview.Nodes(r.Nodes))
	for _, note := range r.Notes {
		fmt.Fprintf(w, "Note: %s\n", note)
	}
	if r.Failed != nil && !detach { // otherwise it is the command's error, which follows at once
		fmt.Fprintf(w, "Warning: %v\n", r.Failed)
	}
	self, withConfig, withDir := shellWord(os.Args[0]), "", ""
	if dir, _ := local.DefaultDir(); dir != cluster.Dir || os.Getenv("STEADFS_CONFIG") != "" {
		withConfig, withDir = " --config "+shellWord(cluster.ConfigPath()), " --dir "+shellWord(cluster.Dir)
	}
	fmt.Fprintf(w, "\nMounted at %s, with the %s. Try:\n", printable(o.Mountpoint), describeHA(r.Config.HA))
	fmt.Fprintf(w, "  cp -r /usr/share/doc %s &\n", shellWord(o.Mountpoint))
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

var plainWord = regexp.MustCompile(`^[\w./:=+,@-]+$`)

// shellWord quotes text for a command that the user will paste.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
