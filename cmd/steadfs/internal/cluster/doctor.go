package cluster

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/ops/doctor"
)

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "doctor",
		GroupID: cli.GroupOperate,
		Short:   "Check this machine and its way to the cluster, and say what to do",
		Long: `Checks the config file, FUSE, this host's disks and certificate, that every
daemon answers and runs this version, the free space, and the timeout that
ZooKeeper grants. It changes nothing, and exits 1 if a check fails.`,
		Example: `  steadfs doctor
  steadfs doctor --json | jq '.findings[] | select(.level != "ok")'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			findings := examine(cmd)
			failed := slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Failure })
			if asJSON {
				err = cli.PrintJSON(cmd, map[string]any{"passed": !failed, "findings": findings})
			} else {
				table := cli.NewTable(cmd.OutOrStdout())
				for _, f := range findings {
					fmt.Fprintf(table, "%s\t%s\t%s\n", f.Level, f.Check, cli.Printable(f.Message))
				}
				err = table.Flush()
			}
			if failed {
				return cli.ExitWith(1, err)
			}
			return err
		},
	}
	cli.AddHostFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func examine(cmd *cobra.Command) []doctor.Finding {
	path, _ := cli.ConfigPath(cmd) // cli.LoadConfig reports the same
	cfg, err := cli.LoadConfig(cmd)
	if err != nil {
		return append([]doctor.Finding{{Check: "config", Level: doctor.Failure, Message: err.Error()}}, doctor.FUSE(doctor.Failure)...)
	}
	cfg = nameservice.Refresh(cmd.Context(), cfg, rpc.TCP{})
	// Not cli.ClientEnv, which would stop at bad credentials.
	env := daemon.Env{Config: cfg, Network: rpc.TCP{}, Disk: disk.OS{}, Log: slog.New(slog.DiscardHandler), Formatted: disk.RegisterBeside(path)}
	patient := doctor.Patient{Env: env, Host: cmd.Flag("host").Value.String(), ProbeZooKeeper: ha.ProbeServer}
	loaded := doctor.Finding{Check: "config", Level: doctor.OK, Message: path + " describes " + env.Config.Nameservice}
	return append([]doctor.Finding{loaded}, patient.Examine(cmd.Context())...)
}
