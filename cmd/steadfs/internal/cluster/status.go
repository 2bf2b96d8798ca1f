package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/ops/overview"
	"github.com/steadfs/steadfs/internal/ops/site"
)

const minWatchInterval = 100 * time.Millisecond

// statusRun is one run of the status command.
type statusRun struct {
	cmd                           *cobra.Command
	json, all, watch, link, check bool
	interval                      time.Duration
}

func statusCommand() *cobra.Command {
	s := new(statusRun)
	s.cmd = &cobra.Command{
		Use:     "status",
		GroupID: cli.GroupUse,
		Short:   "Say whether the data is safe, and what needs attention",
		Example: `  steadfs status
  steadfs status --watch
  steadfs status --check
  steadfs status --json | jq -e '.verdict == "safe"'`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return s.run() },
	}
	flags := s.cmd.Flags()
	flags.BoolVar(&s.json, "json", false, "print JSON; with --watch, one object a line")
	flags.BoolVar(&s.all, "all", false, "list every node, even if they do not fit one screen")
	flags.BoolVar(&s.watch, "watch", false, "refresh until Ctrl-C")
	flags.DurationVar(&s.interval, "interval", 2*time.Second, "the time between refreshes")
	flags.BoolVar(&s.link, "link", false, "print only the links to the status pages, which hold the token")
	flags.BoolVar(&s.check, "check", false, "act as a monitoring plugin: print one line, and exit 0 (OK), 1 (WARNING), 2 (CRITICAL) or 3 (UNKNOWN)")
	s.cmd.MarkFlagsMutuallyExclusive("check", "link", "watch")
	s.cmd.MarkFlagsMutuallyExclusive("check", "link", "json")
	return s.cmd
}

func (s *statusRun) run() error {
	switch {
	case s.cmd.Flag("interval").Changed && !s.watch:
		return cli.ExitWith(cli.ExitUsage, errors.New("--interval goes with --watch: add that, or leave it out"))
	case s.interval < minWatchInterval:
		return cli.ExitWith(cli.ExitUsage, fmt.Errorf("an --interval of %s is too short: use %s or more", s.interval, minWatchInterval))
	case s.check:
		return s.runCheck()
	case s.link:
		return printLinks(s.cmd)
	case s.watch:
		return s.keepShowing()
	}
	c, err := s.take()
	if err != nil {
		return err
	}
	if s.json {
		err = cli.PrintJSON(s.cmd, c)
	} else {
		err = newScreen(s.cmd.OutOrStdout(), s.all).show(c)
	}
	if !slices.ContainsFunc(c.Nodes, func(n overview.Node) bool { return !n.Down() }) {
		path, _ := cli.ConfigPath(s.cmd) // take has just read it
		return fmt.Errorf("no node of %s answers: start the cluster with 'steadfs up MOUNTPOINT', or check the addresses in %s", c.Nameservice, path)
	}
	return err
}

// take reads the config file each time, so that a watch sees nodes that are added.
func (s *statusRun) take() (*overview.Cluster, error) {
	env, err := cli.ClientEnv(s.cmd)
	if err != nil {
		return nil, err
	}
	path, _ := cli.ConfigPath(s.cmd) // cli.ClientEnv has just read it
	if cluster, ok := local.Of(path); ok {
		return overview.Take(s.cmd.Context(), env, &cluster), nil
	}
	return overview.Take(s.cmd.Context(), env, nil), nil
}

func (s *statusRun) keepShowing() error {
	ctx, out := s.cmd.Context(), s.cmd.OutOrStdout()
	for {
		c, err := s.take()
		switch {
		case err != nil:
		case ctx.Err() != nil: // every node would seem down
			return nil
		case s.json:
			err = json.NewEncoder(out).Encode(c)
		default:
			err = newScreen(out, s.all).refresh(c)
		}
		if err != nil || !pace.Sleep(ctx, s.interval) {
			return err
		}
	}
}

func printLinks(cmd *cobra.Command) error {
	cfg, err := cli.LoadConfig(cmd)
	if err != nil {
		return err
	}
	links, err := site.PageLinks(cfg)
	for _, link := range links {
		fmt.Fprintln(cmd.OutOrStdout(), link.URL)
	}
	return err
}
