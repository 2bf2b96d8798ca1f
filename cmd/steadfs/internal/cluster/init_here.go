package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/ops/deploy"
	"github.com/steadfs/steadfs/internal/ops/host"
)

// machine is the one that init --here or join sets up.
type machine struct {
	cmd *cobra.Command
	// path is its config file. managed means that the package's units use that file.
	path    string
	managed bool
}

func thisMachine(cmd *cobra.Command, zooKeeper bool) (m machine, err error) {
	if m.path, err = filepath.Abs(cmp.Or(cli.NamedConfig(cmd), cli.SystemConfig)); err != nil {
		return m, err
	}
	m.cmd, m.managed = cmd, m.path == cli.SystemConfig && deploy.Packaged()
	switch {
	case zooKeeper && !m.managed:
		err = errors.New("setting ZooKeeper up needs the package, systemd and the usual config file: give the cluster an ensemble of your own with 'steadfs init --zookeeper'")
	case zooKeeper:
		err = deploy.CheckZooKeeper()
	}
	return m, err
}

// start runs the daemons of a server, or says how to.
func (m machine) start(cfg *config.Config, name string, zooKeeper bool) error {
	if !m.managed {
		fmt.Fprintf(m.cmd.OutOrStdout(), "Start its daemons with: steadfs node --config %s --host %s\n", cli.ShellWord(m.path), name)
		return nil
	}
	if zooKeeper {
		if err := deploy.StartZooKeeper(m.cmd.Context(), cfg, name); err != nil {
			return err
		}
	}
	return deploy.StartNode(m.cmd.Context())
}

func found(cmd *cobra.Command, plan deploy.Plan, cfg *config.Config, ownZooKeeper bool) error {
	first := plan.Servers[0]
	if ownZooKeeper && plan.ZooKeeperTLS {
		return cli.ExitWith(cli.ExitUsage, errors.New("--zookeeper-tls is for an ensemble of your own: name that with --zookeeper"))
	}
	if err := host.CheckOwn(cmd.Context(), cfg, first); err != nil {
		return fmt.Errorf("--here sets up the first host, and %w", err)
	}
	m, err := thisMachine(cmd, ownZooKeeper)
	if err != nil {
		return err
	}
	invited, err := plan.Found(m.path, cfg)
	if err != nil {
		return err
	}
	w := cmd.OutOrStdout()
	fmt.Fprintf(w, "%s is the first server of %s, and has its certificate authority in %s.\n", first, cfg.Nameservice, cli.Printable(filepath.Join(filepath.Dir(m.path), credentials.AuthorityDir)))
	fmt.Fprintf(w, "The layout is %s. %s\n", cfg.Storage.Layout.PolicyName(), deploy.Describe(cfg.Storage.Layout.Layout))
	err = m.start(cfg, first, ownZooKeeper)
	fmt.Fprintf(w, "\nWithin %s, run each of these on the host that it names. Add --mount DIR to the last:\n", deploy.FoundersWait)
	for _, other := range invited {
		flags := " --name " + other.Host
		if ownZooKeeper && slices.Contains(plan.ZooKeeper, other.Host) {
			flags += " --zookeeper"
		}
		fmt.Fprintf(w, "  steadfs join %s --token %s%s\n", cli.ShellWord(cfg.NameNodes[0].Address), other.Token, flags)
	}
	return err
}
