package mount

import (
	"errors"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/fuse/holder"
	"github.com/steadfs/steadfs/internal/base/pace"
)

// endCommand is what steadfs-mounts.service runs at shutdown. systemd does not wait for the process of a mount that it has unmounted.
func endCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "end-mounts",
		Hidden:  true,
		Short:   "Stop every mount of this machine, and wait until each has committed",
		Example: "  steadfs end-mounts",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var told []int
			for left := holder.Servers(); len(left) > 0; left = holder.Servers() {
				for _, pid := range left {
					if !slices.Contains(told, pid) {
						told, _ = append(told, pid), syscall.Kill(pid, syscall.SIGTERM) // it may have ended
					}
				}
				if !pace.Sleep(cmd.Context(), 5*mountPoll) {
					return errors.New("interrupted")
				}
			}
			return nil
		},
	}
}
