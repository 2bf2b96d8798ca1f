package cluster

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/ops/certs"
)

const day = 24 * time.Hour

func certCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cert",
		GroupID: cli.GroupOperate,
		Short:   "Issue, renew, revoke and list certificates",
		Example: `  steadfs cert issue laptop --role client --out laptop-credentials
  steadfs cert revoke laptop`,
	}
	cmd.PersistentFlags().String("authority", "", "the certificate authority's `DIR` (default: authority, beside the config file)")
	cmd.AddCommand(certIssueCommand(), certRenewCommand(), certRevokeCommand(), certListCommand())
	return cmd
}

// withAuthority makes a RunE of run.
func withAuthority(run func(cmd *cobra.Command, a *credentials.Authority, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		path, err := cli.ConfigPath(cmd)
		if err != nil {
			return err
		}
		a, err := credentials.OpenAuthority(cmp.Or(cmd.Flag("authority").Value.String(), filepath.Join(filepath.Dir(path), credentials.AuthorityDir)))
		if err != nil {
			return err
		}
		return run(cmd, a, args)
	}
}

// bundleCommand is a command that writes a bundle for the name that it is given.
func bundleCommand(cmd *cobra.Command, write func(a *credentials.Authority, dir, name string, validity time.Duration) (credentials.Certificate, error)) *cobra.Command {
	out := cmd.Flags().String("out", "", "the `DIR` to write the bundle to")
	days := cmd.Flags().Uint16("days", uint16(credentials.Validity/day), "the certificate lasts for `N` days")
	_ = cmd.MarkFlagRequired("out") // the flag exists
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = withAuthority(func(cmd *cobra.Command, a *credentials.Authority, args []string) error {
		c, err := write(a, *out, args[0], time.Duration(*days)*day)
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote the %s bundle of %s to %s. It expires on %s.\n", c.Role, c.Name, *out, c.Expires.Format(time.DateOnly))
		}
		return err
	})
	return cmd
}

func certIssueCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "issue NAME --out DIR",
		Short: "Write a bundle for a new host or person",
		Example: `  steadfs cert issue laptop --role read-only --root-squash --out laptop-credentials
  steadfs cert issue lab --volume /projects/genome --all-squash 1000:1000 --out lab-credentials
  steadfs cert issue host4 --role node --host host4.example.com --out host4-credentials`,
	}
	role := cmd.Flags().String("role", string(credentials.Client), "the `ROLE`: node, admin, client, read-only, or user for a caller of the WebHDFS gateway")
	hosts := cmd.Flags().StringSlice("host", nil, "a `NAME` or address under which the holder serves HTTPS (default a node's or client's own name)")
	limits := addLimitFlags(cmd)
	return bundleCommand(cmd, func(a *credentials.Authority, dir, name string, validity time.Duration) (credentials.Certificate, error) {
		id := credentials.Identity{Name: name, Role: credentials.Role(*role), Hosts: *hosts}
		if err := limits.apply(cmd, &id); err != nil {
			return credentials.Certificate{}, err
		}
		return a.Issue(dir, id, validity)
	})
}

func certRenewCommand() *cobra.Command {
	return bundleCommand(&cobra.Command{
		Use:   "renew NAME --out DIR",
		Short: "Write a bundle with a new key and a later expiry",
		Long: `Writes a bundle with a new key and a later expiry. Copy its files over the old
ones: daemons and mounts use them with no restart. The old certificate stays
valid until it expires, or until 'steadfs cert revoke NAME --superseded'.`,
		Example: `  steadfs cert renew laptop --out laptop-credentials`,
	}, (*credentials.Authority).Renew)
}

func certListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the certificates that have been issued",
		Example: `  steadfs cert list --json`,
		Args:    cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = withAuthority(func(cmd *cobra.Command, a *credentials.Authority, _ []string) error {
		all, err := a.List()
		if err != nil {
			return err
		}
		if *asJSON {
			return cli.PrintJSON(cmd, append([]credentials.Certificate{}, all...))
		}
		table := cli.NewTable(cmd.OutOrStdout())
		fmt.Fprintln(table, "NAME\tROLE\tEXPIRES\tSTATE\tSERIAL")
		for i, c := range all {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", c.Name, describeRole(c.Identity), c.Expires.Format(time.DateOnly), certs.State(all, i), c.Serial)
		}
		return table.Flush()
	})
	return cmd
}

func certRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke NAME",
		Short: "Shut a name's certificates out of the cluster, at once",
		Long: `Revokes a name's certificates and tells every daemon, which ends their connections.
A daemon that is down learns of it from the others when it returns.`,
		Example: `  steadfs cert revoke laptop
  steadfs cert revoke host2 --superseded`,
		Args: cobra.ExactArgs(1),
	}
	onlySuperseded := cmd.Flags().Bool("superseded", false, "spare the newest, which a renewal made")
	cmd.RunE = withAuthority(func(cmd *cobra.Command, a *credentials.Authority, args []string) error {
		serials, err := certs.Serials(a, args[0], *onlySuperseded)
		if err != nil {
			return err
		}
		env, err := cli.ClientEnv(cmd)
		if err != nil {
			return err
		}
		r, err := certs.Revoke(cmd.Context(), env, a, serials)
		// It may have renewed itself meanwhile, and cannot again.
		if now, _ := certs.Serials(a, args[0], *onlySuperseded); err == nil && len(now) > len(serials) && !*onlySuperseded {
			r, err = certs.Revoke(cmd.Context(), env, a, now)
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Revoked %s, and told %d of %d daemons.\n", args[0], r.Told, r.Told+len(r.Untold))
		if r.Err == nil && len(r.Untold) > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "The others will tell %s.\n", strings.Join(r.Untold, ", "))
		}
		return r.Err
	})
	return cmd
}
