// Command steadfs is the one binary: every daemon, the mount, the operator's
// tools and the test harness.
//
// This package only parses flags, wires packages together and prints. Each
// command has a file of its own, whose init function calls register. A command
// writes results to cmd.OutOrStdout(), returns errors rather than printing
// them, and stops when cmd.Context() ends, which SIGINT or SIGTERM causes.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/steadfs/steadfs/internal/ops/local"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	stopProfile := profileIfAsked(local.Stderr())
	code := run(ctx, commandLine(os.Args), os.Stdout, local.Stderr())
	stopProfile()
	stop()
	os.Exit(code)
}

// run executes one command line and returns its exit code.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultCompletionCmd()
	prepare(findSubcommand(root, "completion"))
	root.SetArgs(acceptSingleDash(root, args))
	cmd, err := root.ExecuteContextC(ctx)
	if err = asUnknown(cmd, args, err); err == nil {
		return 0
	}
	code := 1
	if !ran(cmd) {
		code, err = exitUsage, fmt.Errorf("%w\nRun '%s --help' for usage", suggest(cmd, args, err), cmd.CommandPath())
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		if code = exit.code; exit.cause == nil {
			return code
		}
	}
	fmt.Fprintf(stderr, "%s: %v\n", cmd.CommandPath(), err)
	return code
}

// exitUsage is the exit code for a command line that cannot be understood.
const exitUsage = 2

type exitError struct {
	code  int
	cause error
}

// exitWith makes the process exit with code rather than 1. A nil cause prints
// nothing, for a command that has already given its verdict.
func exitWith(code int, cause error) error { return &exitError{code, cause} }

func (e *exitError) Unwrap() error { return e.cause }

func (e *exitError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.cause.Error()
}
