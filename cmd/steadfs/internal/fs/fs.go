// Package fs has the commands that reach files without a mount: fs, webhdfs, volume, snapshot and undo.
package fs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/client/transfer"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/ops/control"
)

// Commands builds the package's top-level commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{fsCommand(), webhdfsCommand(), volumeCommand(), snapshotCommand(), undoCommand()}
}

func fsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "fs",
		GroupID: cli.GroupUse,
		Short:   "Work with files without a mount",
		Long: `Works with files as the current user, and needs no FUSE. A path in the filesystem
is a path inside a mount of the cluster, or else starts at the filesystem's root.
One that could be either is refused. Scripts should give --from-root.`,
		Example: `  steadfs fs put ./photos /archive
  steadfs fs ls /archive/photos`,
	}
	addPathFlag(cmd)
	cmd.AddCommand(fsLsCommand(), fsCatCommand(), fsPutCommand(), fsGetCommand(), fsMkdirCommand(), fsMvCommand(), fsRmCommand(), fsDuCommand())
	return cmd
}

// fsShell is one run of an fs command. It reaches files only through the public library.
type fsShell struct {
	*client.Client
	cmd *cobra.Command
	ctx context.Context
	out io.Writer
	// mounts is control.Conn.MountsHere, and cluster their source, once a path needs them.
	mounts  map[string]string
	cluster string
	// limited means that the certificate reaches only some volumes. It is set with those.
	limited bool
}

// withFS makes a RunE of run.
func withFS(run func(s *fsShell, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if _, err := cli.LoadConfig(cmd); err != nil { // which explains a missing file
			return err
		}
		file, err := cli.ConfigPath(cmd)
		if err != nil {
			return err
		}
		c, err := control.Reach(cmd.Context(), func(ctx context.Context) (*client.Client, error) { return client.Connect(ctx, file) })
		if err != nil {
			return err
		}
		s := &fsShell{Client: c, cmd: cmd, ctx: cmd.Context(), out: cmd.OutOrStdout()}
		if err = errors.Join(run(s, args), c.Close()); err == nil {
			return nil
		}
		if s.ctx.Err() != nil {
			return errors.New("interrupted")
		}
		if !cli.Reported(err) {
			s.report(err)
		}
		return cli.ExitWith(1, nil)
	}
}

// report quotes an error that holds a name unfit for a terminal.
func (s *fsShell) report(err error) {
	fmt.Fprintf(s.cmd.ErrOrStderr(), "%s: %s\n", s.cmd.CommandPath(), cli.Printable(err.Error()))
}

// each goes on after a failure, as coreutils do.
func (s *fsShell) each(names []string, do func(name string) error) (failed error) {
	for _, name := range names {
		if err := do(name); err != nil {
			if failed = cli.ExitWith(1, nil); s.ctx.Err() != nil {
				break
			}
			s.report(err)
		}
	}
	return failed
}

// eachPath is each, for arguments that are paths in the filesystem.
func (s *fsShell) eachPath(use pathUse, args []string, do func(name string) error) error {
	names, err := s.fromRoot(use, args...)
	if err != nil {
		return err
	}
	return s.each(names, do)
}

func fsCatCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cat PATH...", Short: "Print files", Example: "  steadfs fs cat /logs/today.txt", Args: cobra.MinimumNArgs(1),
		RunE: withFS(func(s *fsShell, args []string) error {
			return s.eachPath(pathUse{follows: true}, args, func(name string) error {
				f, err := s.Open(s.ctx, name)
				if err != nil {
					return err
				}
				defer func() { _ = f.Close() }()
				// The output may be a pipe that nobody reads.
				return interruptibly(s.ctx, func() error {
					_, err := io.Copy(s.out, f)
					return err
				})
			})
		}),
	}
}

// interruptibly is for work that may block where no context reaches.
func interruptibly(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func fsMkdirCommand() *cobra.Command {
	var parents bool
	cmd := &cobra.Command{
		Use: "mkdir PATH...", Short: "Make directories", Example: "  steadfs fs mkdir -p /data/2026/raw", Args: cobra.MinimumNArgs(1),
		RunE: withFS(func(s *fsShell, args []string) error {
			mkdir := s.Mkdir
			if parents {
				mkdir = s.MkdirAll
			}
			return s.eachPath(pathUse{follows: parents, changes: true}, args, func(name string) error { return mkdir(s.ctx, name, 0o777) })
		}),
	}
	cmd.Flags().BoolVarP(&parents, "parents", "p", false, "make missing parents, and accept a directory that exists")
	return cmd
}

func fsMvCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "mv SOURCE... TARGET", Short: "Rename, or move into a directory", Example: "  steadfs fs mv /incoming/a.csv /data", Args: cobra.MinimumNArgs(2),
		RunE: withFS(func(s *fsShell, args []string) error {
			sources, err := s.fromRoot(pathUse{changes: true}, args[:len(args)-1]...)
			if err != nil {
				return err
			}
			target, err := s.fromRoot(pathUse{follows: true, changes: true}, args[len(args)-1])
			if err != nil {
				return err
			}
			to, err := transfer.Destinations(s.ctx, transfer.Cluster(s.Client), sources, target[0])
			if err != nil {
				return err
			}
			return s.each(sources, func(name string) error { return transfer.Move(s.ctx, s.Client, name, to(name), force) })
		}),
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "replace a file that exists")
	return cmd
}

func fsRmCommand() *cobra.Command {
	var recursive, force bool
	cmd := &cobra.Command{
		Use: "rm PATH...", Short: "Remove files, or with -r whole trees", Example: "  steadfs fs rm -r /tmp/job-17", Args: cobra.MinimumNArgs(1),
		RunE: withFS(func(s *fsShell, args []string) error {
			return s.eachPath(pathUse{changes: true}, args, func(name string) error {
				info, err := s.Lstat(s.ctx, name)
				switch base := path.Base(name); {
				case force && errors.Is(err, fs.ErrNotExist):
					return nil
				case err != nil:
					return err
				case !info.IsDir():
					return s.Remove(s.ctx, name)
				case base == "/" || base == "." || base == "..":
					return fmt.Errorf(`%s is the root, "." or "..": name what is in it instead`, name)
				case !recursive:
					return fmt.Errorf("%s is a directory: use -r to remove it and all that is in it", name)
				}
				return s.RemoveAll(s.ctx, name)
			})
		}),
	}
	cmd.Flags().BoolVarP(&recursive, "recursive", "r", false, "remove directories and all that is in them")
	cmd.Flags().BoolVarP(&force, "force", "f", false, "pass over a path that does not exist")
	return cmd
}
