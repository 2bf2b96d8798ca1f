package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// addForceFlag is for a command that calls consent.
func addForceFlag(cmd *cobra.Command, usage string) { cmd.Flags().Bool("force", false, usage) }

// consent says what a command is about to destroy, and returns nil only if the user
// agrees at a terminal or has given -force.
func consent(cmd *cobra.Command, peril string) error {
	fmt.Fprintln(cmd.ErrOrStderr(), peril)
	switch {
	case cmd.Flag("force").Value.String() == "true":
		return nil
	case !isTerminal(cmd.InOrStdin()):
		return errors.New("nothing was changed: run it at a terminal, or add -force")
	case !askYesNo(cmd, "Go on?"):
		return errors.New("nothing was changed")
	}
	return nil
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS)
	return err == nil
}
