// Package cluster has the commands that set a whole cluster up, start and stop it,
// and say how it is.
package cluster

import (
	"github.com/spf13/cobra"
)

// Commands builds the package's top-level commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		upCommand(), downCommand(), superviseCommand(), statusCommand(), doctorCommand(), initCommand(), certCommand(), convertCommand(),
		memberCommand(), configCommand(), tokenCommand(), joinCommand(),
	}
}
