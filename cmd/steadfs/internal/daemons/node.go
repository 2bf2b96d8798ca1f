package daemons

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/ops/host"
	"github.com/steadfs/steadfs/internal/ops/local"
)

func nodeCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:     "node",
		GroupID: cli.GroupDaemons,
		Short:   "Run and supervise every daemon that the config file gives this host",
		Long: `Runs each daemon whose address is this machine's, and restarts any that dies. It
also starts a member that is added to this host later.

A data directory is formatted at its first start, if it is empty. One that is
found empty later, as when its disk is not mounted, is left alone until it comes
back or --format names it.`,
		Example: `  steadfs node --config /etc/steadfs/steadfs.toml
  steadfs node --format /data/2/steadfs    # after replacing that disk`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			env, err := cli.ClientEnv(cmd)
			if err != nil {
				return err
			}
			path, _ := cli.ConfigPath(cmd) // cli.ClientEnv has just read it
			if _, ok := local.Of(path); ok {
				return fmt.Errorf("%s belongs to a local cluster: run that with 'steadfs up MOUNTPOINT'", path)
			}
			nodes, err := host.Share(cmd.Context(), env.Config, cmd.Flag("host").Value.String())
			if err != nil {
				return err
			}
			formatted := disk.RegisterBeside(path)
			if cmd.Flag("format").Changed {
				return allowFormat(cmd, formatted, host.Dirs(env.Config, nodes), format)
			}
			if err := disk.MakeDir(env.Disk, string(formatted)); err != nil {
				return fmt.Errorf("cannot record what this host formats (%w): make that a directory, or a link to one, that this user can write to", err)
			}
			binary, err := os.Executable()
			if err != nil {
				return err
			}
			return host.Machine{Binary: binary, ConfigPath: path, Config: env.Config, Host: cmd.Flag("host").Value.String(), Nodes: nodes, Endpoint: env.Endpoint(), Log: env.Log}.Run(cmd.Context())
		},
	}
	cli.AddHostFlag(cmd)
	cmd.Flags().StringVar(&format, "format", "", "let the node of `DIR`, whose disk is lost, start there afresh; then exit")
	return cmd
}

func allowFormat(cmd *cobra.Command, formatted disk.Register, dirs []host.Dir, given string) error {
	dir, err := host.AllowFormat(formatted, dirs, given)
	if err == nil {
		fmt.Fprintf(cmd.OutOrStdout(), "%s will format %s and be rebuilt from the others. Never mount its old disk there again.\n", dir.Owner.Node, cli.Printable(dir.Path))
	}
	return err
}
