// Package kubernetes has the command that runs the CSI driver.
package kubernetes

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/csi"
)

// Commands builds the package's top-level commands.
func Commands() []*cobra.Command {
	var o csi.Options
	cmd := &cobra.Command{
		Use:     "csi --endpoint unix://PATH [--node-id ID]",
		GroupID: cli.GroupDaemons,
		Short:   "Run the Kubernetes driver",
		Long: `Serves the Container Storage Interface. With an admin's credentials it serves the
controller, which makes volumes and snapshots. With --node-id it mounts them for this
machine's pods, and needs no credentials. Mounts outlive the driver.`,
		Example: `  steadfs csi --endpoint unix:///csi/csi.sock
  steadfs csi --endpoint unix:///csi/csi.sock --node-id worker1 --state-dir /var/lib/steadfs-csi --host-pid 1`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.Check(); err != nil {
				return cli.ExitWith(cli.ExitUsage, err)
			}
			cfg, err := cli.LoadConfig(cmd)
			if err != nil {
				return err
			}
			env, err := cli.EnvOf(cmd, cfg)
			if err != nil {
				return err
			}
			o.Log = env.Log
			o.ConfigFile, _ = cli.ConfigPath(cmd) // it has just been read
			defer cli.DumpStacksOnSignal(cmd.ErrOrStderr())()
			return csi.Serve(cmd.Context(), o)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Endpoint, "endpoint", "", "the socket to serve, as `unix://PATH`")
	flags.StringVar(&o.NodeID, "node-id", "", "mount volumes here, as the node `ID`")
	flags.StringVar(&o.Name, "driver-name", csi.DefaultName, "the driver's `NAME` in Kubernetes")
	flags.StringVar(&o.Dir, "volumes-dir", csi.DefaultDir, "the cluster's directory `PATH` that holds the volumes")
	flags.StringVar(&o.StateDir, "state-dir", "", "the `DIR` for the mounts' records, credentials and logs (default beside the socket)")
	flags.IntVar(&o.HostPid, "host-pid", 0, "serve mounts in the namespaces and control groups of this `PID`, so that they outlive the driver's container")
	cmd.AddCommand(&cobra.Command{
		Use:                "on-host PID PROGRAM [ARGUMENT...]",
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               cobra.MinimumNArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			pid, err := strconv.Atoi(args[0])
			if err != nil {
				return err
			}
			return csi.OnHost(pid, args[1:])
		},
	})
	return []*cobra.Command{cmd}
}
