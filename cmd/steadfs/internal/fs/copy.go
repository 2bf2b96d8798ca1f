package fs

import (
	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client/transfer"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
)

func fsPutCommand() *cobra.Command {
	return copyCommand(&cobra.Command{
		Use: "put LOCAL... PATH", Short: "Copy local files and trees in; - is standard input",
		Example: "  steadfs fs put ./photos notes.txt /archive\n  tar c src | steadfs fs put - /backup/src.tar",
	}, func(cluster transfer.Store) (from, to transfer.Store) { return transfer.Local, cluster })
}

func fsGetCommand() *cobra.Command {
	return copyCommand(&cobra.Command{
		Use: "get PATH... LOCAL", Short: "Copy files and trees out", Example: "  steadfs fs get /archive/photos .",
	}, func(cluster transfer.Store) (from, to transfer.Store) { return cluster, transfer.Local })
}

func copyCommand(cmd *cobra.Command, direction func(cluster transfer.Store) (from, to transfer.Store)) *cobra.Command {
	c := new(transfer.Copier)
	cmd.Long = cmd.Short + ".\nA file gets its name only once it is whole. Permissions and symbolic links are kept."
	cmd.Args = cobra.MinimumNArgs(2)
	cmd.Flags().BoolVarP(&c.Force, "force", "f", false, "replace files that exist")
	cmd.Flags().BoolP("recursive", "r", true, "") // for those who are used to cp
	_ = cmd.Flags().MarkHidden("recursive")
	cmd.RunE = withFS(func(s *fsShell, args []string) error {
		c.From, c.To = direction(transfer.Cluster(s.Client))
		sources, target, err := s.ends(c, args)
		if err != nil {
			return err
		}
		if len(sources) == 1 && sources[0] == "-" && c.From == transfer.Local {
			return c.PutStream(s.ctx, cmd.InOrStdin(), target)
		}
		to, err := transfer.Destinations(s.ctx, c.To, sources, target)
		if err != nil {
			return err
		}
		bar := cli.NewProgressBar(cmd.ErrOrStderr())
		var total int64
		if bar.Visible() {
			for _, source := range sources {
				total += c.Measure(s.ctx, source)
			}
		}
		return s.each(sources, func(source string) error {
			defer bar.Follow(&c.Copied, total)()
			return c.CopyTree(s.ctx, source, to(source))
		})
	})
	return cmd
}

// ends divides the arguments, of which only one side is in the filesystem.
func (s *fsShell) ends(c *transfer.Copier, args []string) (sources []string, target string, err error) {
	sources, target = args[:len(args)-1], args[len(args)-1]
	if c.To == transfer.Local {
		sources, err = s.fromRoot(pathUse{follows: true}, sources...)
		return sources, target, err
	}
	targets, err := s.fromRoot(pathUse{follows: true, changes: true}, target)
	if err != nil {
		return nil, "", err
	}
	return sources, targets[0], nil
}
