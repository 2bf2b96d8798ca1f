package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// AddForceFlag is for a command that calls Consent.
func AddForceFlag(cmd *cobra.Command, usage string) { cmd.Flags().Bool("force", false, usage) }

// Consent says what a command is about to destroy, and returns nil only if the user
// agrees at a terminal or has given -force.
func Consent(cmd *cobra.Command, peril string) error {
	fmt.Fprintln(cmd.ErrOrStderr(), peril)
	switch {
	case cmd.Flag("force").Value.String() == "true":
		return nil
	case !isTerminal(cmd.InOrStdin()):
		return errors.New("nothing was changed: run it at a terminal, or add -force")
	case !AskYesNo(cmd, "Go on?"):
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

// AskYesNo takes anything but a yes, the end of input and Ctrl-C included, as no.
func AskYesNo(cmd *cobra.Command, question string) bool {
	fmt.Fprintf(cmd.ErrOrStderr(), "%s (Y or N) ", question)
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-cmd.Context().Done():
		return false
	}
}
