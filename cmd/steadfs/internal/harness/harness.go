// Package harness has the commands that test SteadFS. No other package imports the
// harness, so nothing that a user's cluster runs can reach its faults.
package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/harness"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// Commands builds the package's top-level commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{harnessCommand()}
}

func harnessCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "harness",
		GroupID: cli.GroupTest,
		Short:   "Break a throwaway cluster, and check that the promises hold",
		Example: `  steadfs harness list
  steadfs harness run kill-active-during-write
  steadfs harness chaos --seed 1 --duration 60s`,
	}
	cmd.AddCommand(harnessListCommand(), harnessRunCommand(), harnessChaosCommand(), harnessBenchCommand(), helperCommand(), floodCommand(), pluggedCommand())
	return cmd
}

// helperCommand is the process that starts a run's other processes.
func helperCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "helper DIR",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return harness.Helper(args[0], cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}

// floodCommand is the busy client of a run that measures fairness.
func floodCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "flood CONFIG KIND",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return harness.Flood(cmd.Context(), args[0], args[1], cmd.OutOrStdout())
		},
	}
}

// pluggedCommand runs a daemon or a mount whose connections pass through a run's
// switch, which can break them.
func pluggedCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "plugged SWITCH NODE COMMAND...",
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               cobra.MinimumNArgs(3),
		RunE: func(cmd *cobra.Command, args []string) error {
			return cli.RunOn(cmd, harness.Network(args[0], args[1]), args[2:])
		},
	}
}

func harnessListCommand() *cobra.Command {
	type row struct {
		Name  string   `json:"name"`
		Story string   `json:"story"`
		Needs []string `json:"needs"`
		CI    bool     `json:"ci"`
	}
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the scenarios",
		Example: "  steadfs harness list --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var rows []row
			for _, s := range harness.Scenarios() {
				r := row{s.Name, s.Story, []string{}, s.CI}
				for _, need := range s.Needs {
					r.Needs = append(r.Needs, string(need))
				}
				rows = append(rows, r)
			}
			if asJSON {
				return cli.PrintJSON(cmd, rows)
			}
			table := cli.NewTable(cmd.OutOrStdout())
			for _, r := range rows {
				if len(r.Needs) > 0 {
					r.Story += " Needs " + strings.Join(r.Needs, " and ") + "."
				}
				fmt.Fprintf(table, "%s\t%s\n", r.Name, r.Story)
			}
			return table.Flush()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func harnessRunCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "run SCENARIO...",
		Short: "Run scenarios; exit 0 if every checker passes",
		Example: `  steadfs harness run kill-active-during-write --election zookeeper
  steadfs harness run --all`,
		Args: func(_ *cobra.Command, args []string) error {
			if all == (len(args) > 0) {
				return errors.New("name a scenario from 'steadfs harness list', or use --all")
			}
			return nil
		},
	}
	runner := newHarnessRunner(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "run every scenario that this machine can, but no benchmark")
	cmd.RunE = func(_ *cobra.Command, names []string) error {
		var chosen []harness.Scenario
		for _, name := range names {
			s, err := harness.Find(name)
			if err != nil {
				return cli.ExitWith(cli.ExitUsage, err)
			}
			chosen = append(chosen, s)
		}
		if all {
			chosen = slices.DeleteFunc(harness.Scenarios(), func(s harness.Scenario) bool { return s.Benchmark })
		}
		var failed []string
		for _, s := range chosen {
			passed, err := runner.run(s, "run "+s.Name)
			switch {
			case all && errors.Is(err, harness.ErrLacking):
				fmt.Fprintf(cmd.ErrOrStderr(), "SKIP %v\n", err)
			case err != nil:
				return err
			case !passed:
				failed = append(failed, s.Name)
			}
		}
		if len(failed) > 0 {
			return fmt.Errorf("failed: %s", strings.Join(failed, " "))
		}
		return nil
	}
	return cmd
}

func harnessChaosCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "chaos",
		Short:   "Run workloads under overlapping random faults; exit 0 if every checker passes",
		Example: "  steadfs harness chaos --seed 1 --duration 60s",
		Args:    cobra.NoArgs,
	}
	runner := newHarnessRunner(cmd)
	if election := cmd.Flag("election"); harness.HasZooKeeper() {
		runner.settings.Election, election.DefValue = config.ElectionZooKeeper, config.ElectionZooKeeper
	}
	duration := cmd.Flags().Duration("duration", time.Minute, "how long the faults go on")
	cmd.RunE = func(*cobra.Command, []string) error {
		s, err := harness.Chaos(*duration)
		if err != nil {
			return cli.ExitWith(cli.ExitUsage, err)
		}
		passed, err := runner.run(s, "chaos --duration "+duration.String())
		if err == nil && !passed {
			return cli.ExitWith(1, nil)
		}
		return err
	}
	return cmd
}

// harnessRunner holds the flags that every kind of run takes.
type harnessRunner struct {
	cmd      *cobra.Command
	settings harness.Settings
	asJSON   bool
}

func newHarnessRunner(cmd *cobra.Command) *harnessRunner {
	r := &harnessRunner{cmd: cmd}
	flags := cmd.Flags()
	flags.Uint64Var(&r.settings.Seed, "seed", 0, "the number `N` that fixes the run's choices (default random)")
	flags.StringVar(&r.settings.Election, "election", config.ElectionFile, "the `KIND` of election: file, or zookeeper, which the run starts")
	flags.StringVar(&r.settings.Policy, "ha-policy", config.PolicyReplicated, "the HA `POLICY`, for the runs that allow a choice")
	flags.StringVar(&r.settings.Dir, "dir", "", "make the run's directory in `DIR` (default $TMPDIR)")
	flags.BoolVar(&r.settings.Keep, "keep", false, "keep logs and data even if the run passes")
	flags.BoolVar(&r.asJSON, "json", false, "print each run's result as JSON; progress goes to standard error")
	return r
}

// run performs s, which the words after `steadfs harness` in command would choose again.
func (r *harnessRunner) run(s harness.Scenario, command string) (passed bool, err error) {
	o, text := r.settings, r.cmd.OutOrStdout()
	if o.Election != config.ElectionFile && o.Election != config.ElectionZooKeeper {
		return false, cli.ExitWith(cli.ExitUsage, fmt.Errorf("unknown election %q: use file or zookeeper", o.Election))
	}
	if err := config.CheckPolicy(o.Policy); err != nil {
		return false, cli.ExitWith(cli.ExitUsage, err)
	}
	if o.Policy != config.PolicyReplicated {
		if r.cmd.Flag("election").Changed && o.Election != config.ElectionFile {
			return false, cli.ExitWith(cli.ExitUsage, fmt.Errorf("the %s policy does not elect through ZooKeeper: leave out --election", o.Policy))
		}
		o.Election, command = config.ElectionFile, command+" --ha-policy "+o.Policy
	}
	if !r.cmd.Flag("seed").Changed {
		o.Seed = rand.Uint64N(1_000_000)
	}
	if r.asJSON {
		text = r.cmd.ErrOrStderr()
	}
	if o.Binary, err = os.Executable(); err != nil {
		return false, err
	}
	o.Progress, o.Repeat = text, fmt.Sprintf("%s harness %s --seed %d --election %s", cli.ShellWord(os.Args[0]), command, o.Seed, o.Election)
	fmt.Fprintf(text, "%s: %s\n", s.Name, s.Story)
	result, err := harness.Run(r.cmd.Context(), s, o)
	if result == nil {
		return false, err
	}
	printVerdict(text, result)
	if r.asJSON {
		err = errors.Join(err, cli.PrintJSON(r.cmd, result))
	}
	return result.Passed, errors.Join(err, context.Cause(r.cmd.Context()))
}

func printVerdict(w io.Writer, r *harness.Result) {
	fmt.Fprintln(w)
	for _, name := range slices.Sorted(maps.Keys(r.Checkers)) {
		fmt.Fprintf(w, "  %s  %s\n", r.Checkers[name], name)
	}
	for _, what := range r.LeftOut {
		fmt.Fprintf(w, "Left out %s\n", what)
	}
	fmt.Fprintf(w, "Operations: %d, faults: %d, failovers: %d\n", r.Operations, len(r.Faults), r.Failovers)
	if r.Operations > 0 {
		fmt.Fprintf(w, "Longest stall: %.0f ms\n", r.LongestStallMs)
	}
	fmt.Fprintf(w, "Report: %s\n", r.Report)
	verdict := "PASS"
	if !r.Passed {
		verdict = "FAIL"
		fmt.Fprintf(w, "Logs, history and data: %s\nRepeat with: %s\n", filepath.Join(filepath.Dir(r.Report), "data"), r.Repeat)
	}
	fmt.Fprintf(w, "%s %s in %.1f s\n", verdict, r.Name, r.Seconds)
}
