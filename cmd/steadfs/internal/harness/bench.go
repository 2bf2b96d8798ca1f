package harness

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/harness"
)

func harnessBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench DIR",
		Short: "Time common workloads on any directory, of any filesystem",
		Example: `  sudo steadfs harness bench ~/steadfs
  steadfs harness bench /mnt/other --only seq-write,create-4k --scale 0.2`,
		Args: cobra.ExactArgs(1),
	}
	var o harness.BenchOptions
	cmd.Flags().StringSliceVar(&o.Only, "only", nil, "the `WORKLOADS` to run (default all)")
	cmd.Flags().Float64Var(&o.Scale, "scale", 1, "multiply sizes, counts and time limits by `F`")
	cmd.Flags().BoolVar(&o.DropCaches, "drop-caches", os.Geteuid() == 0, "empty the machine's page cache before reads; needs root")
	asJSON := cmd.Flags().Bool("json", false, "print JSON; progress goes to standard error")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text := cmd.OutOrStdout()
		if *asJSON {
			text = cmd.ErrOrStderr()
		}
		if !o.DropCaches {
			fmt.Fprintln(cmd.ErrOrStderr(), "Reads may come from the page cache: run as root for cold figures.")
		}
		var results []harness.BenchResult
		err := harness.Bench(cmd.Context(), args[0], o, func(r harness.BenchResult) {
			if results = append(results, r); r.Error != "" {
				fmt.Fprintf(text, "%-20s FAILED: %s\n", r.Name, r.Error)
			} else {
				fmt.Fprintf(text, "%-20s %10.2f %s\n", r.Name, r.Value, r.Unit)
			}
		})
		if err == nil && *asJSON {
			err = cli.PrintJSON(cmd, map[string]any{"cold": o.DropCaches, "scale": o.Scale, "results": results})
		}
		if err == nil && slices.ContainsFunc(results, func(r harness.BenchResult) bool { return r.Error != "" }) {
			return cli.ExitWith(1, nil)
		}
		return err
	}
	return cmd
}
