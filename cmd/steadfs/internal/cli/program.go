// Package cli is what the commands of steadfs share: how a command line is run,
// how the config file is found, exit codes, prompts and output.
//
// A command writes results to cmd.OutOrStdout(), returns errors rather than
// printing them, and stops when cmd.Context() ends.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// The sections of `steadfs --help`, for a command's GroupID.
const (
	GroupUse     = "use"
	GroupOperate = "operate"
	GroupDaemons = "daemons"
	GroupTest    = "test"
)

// Program is a set of commands that can be run.
type Program struct {
	// Commands builds the top-level commands afresh. Each has a GroupID, a Short and an Example.
	Commands func() []*cobra.Command
	// Version is what --version prints.
	Version string
	// Amend, unless nil, may replace the error with which a command line ends.
	Amend func(cmd *cobra.Command, args []string, err error) error

	network rpc.Network
}

// programKey finds the running Program in a command's context.
type programKey struct{}

func running(cmd *cobra.Command) Program { return cmd.Context().Value(programKey{}).(Program) }

// RunOn runs another command line of cmd's program, which dials and listens on network.
func RunOn(cmd *cobra.Command, network rpc.Network, args []string) error {
	p := running(cmd)
	p.network = network
	return ExitWith(p.Run(cmd.Context(), args, cmd.OutOrStdout(), cmd.ErrOrStderr()), nil)
}

// Run executes one command line and returns its exit code.
func (p Program) Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	if p.network == nil {
		p.network = rpc.TCP{}
	}
	root := p.Root()
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultCompletionCmd()
	prepare(findSubcommand(root, "completion"))
	root.SetArgs(AcceptSingleDash(root, args))
	cmd, err := root.ExecuteContextC(context.WithValue(ctx, programKey{}, p))
	if p.Amend != nil {
		err = p.Amend(cmd, args, err)
	}
	if err == nil {
		return 0
	}
	code := 1
	if !ran(cmd) && !Reported(err) {
		code, err = ExitUsage, fmt.Errorf("%w\nRun '%s --help' for usage", suggest(cmd, args, err), cmd.CommandPath())
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		if code = exit.code; exit.cause == nil {
			return code
		}
	}
	fmt.Fprintf(stderr, "%s: %v\n", cmd.CommandPath(), err)
	return code
}

// Root builds the tree of commands.
func (p Program) Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "steadfs",
		Short: "A POSIX filesystem that survives the loss of its servers",
		Example: `  steadfs up ~/steadfs --detach
  steadfs status
  steadfs down`,
		Version:       p.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String("config", "", "the cluster's config `FILE` (default $STEADFS_CONFIG, else the default local cluster's, else "+SystemConfig+")")
	root.AddGroup(
		&cobra.Group{ID: GroupUse, Title: "Use a cluster:"},
		&cobra.Group{ID: GroupOperate, Title: "Operate it:"},
		&cobra.Group{ID: GroupDaemons, Title: "Run its daemons:"},
		&cobra.Group{ID: GroupTest, Title: "Test it:"},
	)
	root.AddCommand(p.Commands()...)
	root.SetVersionTemplate("steadfs {{.Version}}\n")
	prepare(root)
	return root
}

const ranAnnotation = "ran"

// prepare makes each command note that its command line was accepted, and makes
// a mistyped subcommand an error: cobra would print help and exit 0.
func prepare(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			cmd.Annotations = map[string]string{ranAnnotation: "yes"}
			return run(cmd, args)
		}
	} else if cmd.HasParent() && !cmd.Runnable() {
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, sub := range cmd.Commands() {
		prepare(sub)
	}
}

func ran(cmd *cobra.Command) bool { return cmd.Annotations[ranAnnotation] != "" }
