package cluster

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/ops/control"
)

// limits is the flags that narrow a client's certificate.
type limits struct {
	rootSquash bool
	allSquash  string
	volumes    []string
}

func addLimitFlags(cmd *cobra.Command) *limits {
	l, flags := new(limits), cmd.Flags()
	flags.BoolVar(&l.rootSquash, "root-squash", false, "keep the client from acting as root")
	flags.StringVar(&l.allSquash, "all-squash", "", "have all of the client's users act as `UID:GID`")
	flags.StringArrayVar(&l.volumes, "volume", nil, "limit the client to the volume at `PATH`; repeat it for several")
	return l
}

// apply asks the cluster which volumes the paths are.
func (l *limits) apply(cmd *cobra.Command, id *credentials.Identity) (err error) {
	if id.RootSquash = l.rootSquash; cmd.Flag("all-squash").Changed {
		if id.AllSquash, err = credentials.ParseAccount(l.allSquash); err != nil {
			return cli.ExitWith(cli.ExitUsage, err)
		}
	}
	if !cmd.Flag("volume").Changed {
		return nil
	}
	env, err := cli.ClientEnv(cmd)
	if err != nil {
		return err
	}
	return control.With(cmd.Context(), env, func(ctx context.Context, c *control.Conn) error {
		for _, path := range l.volumes {
			volume, err := c.VolumeAt(ctx, path)
			if err != nil {
				return err
			}
			id.Volumes = append(id.Volumes, volume)
		}
		return nil
	})
}

// describeRole names a certificate's role and its limits.
func describeRole(id credentials.Identity) string {
	role := string(id.Role)
	if id.AllSquash != nil {
		role += ", all users as " + id.AllSquash.String()
	} else if id.RootSquash {
		role += ", root squashed"
	}
	for _, volume := range id.Volumes {
		role += fmt.Sprint(", volume ", volume)
	}
	return role
}
