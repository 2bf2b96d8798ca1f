package fs

import (
	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client"
)

// Shell lets another package's command take paths as the fs commands do.
type Shell struct {
	*client.Client
	shell *fsShell
}

// AddPathFlag is for a command that calls WithShell, or for its parent.
func AddPathFlag(cmd *cobra.Command) {
	cmd.PersistentFlags().Bool("from-root", false, "start every path at the filesystem's root, whatever is mounted")
}

// WithShell makes a RunE of run.
func WithShell(run func(s Shell, args []string) error) func(*cobra.Command, []string) error {
	return withFS(func(s *fsShell, args []string) error { return run(Shell{s.Client, s}, args) })
}

// Path turns an argument into a path from the filesystem's root. follows means that a link as
// its last name stands for its target.
func (s Shell) Path(given string, follows bool) (string, error) {
	paths, err := s.shell.fromRoot(pathUse{follows: follows}, given)
	if err != nil {
		return "", err
	}
	return paths[0], nil
}
