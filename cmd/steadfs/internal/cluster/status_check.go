package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

func (s *statusRun) runCheck() error {
	c, err := s.take()
	if err != nil {
		return err
	}
	if s.cmd.Context().Err() != nil { // every node would seem down
		return errors.New("interrupted")
	}
	level, line := c.Check()
	fmt.Fprintln(s.cmd.OutOrStdout(), line)
	if level == overview.LevelOK {
		return nil
	}
	return cli.ExitWith(int(level), nil)
}

// AsUnknown turns any failure of `status --check` into a plugin's UNKNOWN, as the
// usual exit codes would pass for its WARNING and CRITICAL. It looks at args, since
// cobra stops parsing them at the first mistake.
func AsUnknown(cmd *cobra.Command, args []string, err error) error {
	asksCheck := func(arg string) bool {
		name, value, _ := strings.Cut(arg, "=")
		on, bad := strconv.ParseBool(value)
		return (name == "--check" || name == "-check") && (on || bad != nil)
	}
	if err == nil || cli.Reported(err) || cmd.HasParent() && cmd.Name() != "status" || !slices.ContainsFunc(args, asksCheck) {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout(), overview.LevelUnknown.Line(err.Error()))
	return cli.ExitWith(int(overview.LevelUnknown), nil)
}
