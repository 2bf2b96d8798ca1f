package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/activity"
)

const followEvery = 500 * time.Millisecond

// auditRun is one run of the audit command.
type auditRun struct {
	json, follow bool
	since, user  string
	filter       wire.EventsRequest
}

func auditCommand() *cobra.Command {
	a := new(auditRun)
	cmd := &cobra.Command{
		Use:     "audit [PATH]",
		GroupID: cli.GroupOperate,
		Short:   "Say who removed, renamed or changed the permissions of what",
		Long: `Prints what happened at or below PATH, oldest first. PATH need not exist any
more: each entry has the path as it was then.`,
		Example: `  steadfs audit /projects/report.odt
  steadfs audit /projects --since 2h --user alice
  steadfs audit --follow --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.readFlags(); err != nil {
				return cli.ExitWith(cli.ExitUsage, err)
			}
			return operate(a.run)(cmd, args)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&a.json, "json", false, "print JSON, one object a line")
	flags.BoolVar(&a.follow, "follow", false, "go on printing until Ctrl-C")
	flags.StringVar(&a.since, "since", "", "only what is newer than `WHEN`: 2h, 7d, 2026-05-01 or \"2026-05-01 14:30\"")
	flags.StringVar(&a.user, "user", "", "only what this `USER` did: a name on this machine, or a number")
	return cmd
}

func (a *auditRun) readFlags() error {
	if a.since != "" {
		since, err := parseSince(a.since, time.Now())
		if err != nil {
			return err
		}
		a.filter.SinceUnixMs = since.UnixMilli()
	}
	if a.user == "" {
		return nil
	}
	number := a.user
	if u, err := user.Lookup(a.user); err == nil {
		number = u.Uid
	}
	uid, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return fmt.Errorf("this machine has no user %q: give --user a number", a.user)
	}
	a.filter.By = new(uint32(uid))
	return nil
}

// parseSince reads an age, or a time that is local unless it says otherwise.
func parseSince(text string, now time.Time) (time.Time, error) {
	if age, err := parseHoldTime(text); err == nil {
		return now.Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, nil
		}
	}
	return now, fmt.Errorf(`--since %q is no time: write it like 2h, 7d, 2026-05-01 or "2026-05-01 14:30"`, text)
}

func (a *auditRun) run(ctx context.Context, o *operator, args []string) error {
	path, err := o.Locate(ctx, cmp.Or(strings.Join(args, ""), "/"))
	if err != nil {
		return err
	}
	a.filter.Path = []byte(path)
	log, found := activity.Log{Filter: &a.filter}, false
	for {
		events, more, err := log.Next(ctx, o)
		if a.follow && o.cmd.Context().Err() != nil {
			return nil
		}
		if err == nil && log.Gap {
			fmt.Fprintf(o.cmd.ErrOrStderr(), "Entries up to %s were dropped before they could be printed.\n", log.DroppedUntil.Format(timeLayout))
		}
		if err == nil {
			err = a.print(o, events)
		}
		switch found = found || len(events) > 0; {
		case err != nil:
			return err
		case more:
		case a.follow:
			pace.Sleep(ctx, followEvery)
		default:
			return a.explainGaps(ctx, o, log, found)
		}
	}
}

// explainGaps keeps silence from being taken for proof that nothing happened.
func (a *auditRun) explainGaps(ctx context.Context, o *operator, log activity.Log, found bool) error {
	if !log.DroppedUntil.IsZero() && log.DroppedUntil.UnixMilli() >= a.filter.SinceUnixMs {
		fmt.Fprintf(o.cmd.ErrOrStderr(), "The log reaches back to %s; older entries have been dropped.\n", log.DroppedUntil.Format(timeLayout))
	}
	if found {
		return nil
	}
	report, err := o.Report(ctx)
	if err == nil && report.FeatureLevel < wire.LevelHolds {
		return fmt.Errorf("there is no audit log until these NameNodes have been upgraded and started: %s", strings.Join(report.NotUpgraded, ", "))
	}
	fmt.Fprintf(o.cmd.ErrOrStderr(), "The log has no such entry for %s.\n", word(string(a.filter.Path)))
	return err
}

func (a *auditRun) print(o *operator, events []activity.Event) error {
	if a.json {
		out := json.NewEncoder(o.out)
		out.SetEscapeHTML(false)
		for _, e := range events {
			if err := out.Encode(e); err != nil {
				return err
			}
		}
		return nil
	}
	table := cli.NewTable(o.out)
	for _, e := range events {
		what := word(e.Path)
		if e.From != "" {
			what += " " + e.From
		}
		if e.To != "" {
			what += " -> " + word(e.To)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", e.Time.Local().Format(time.DateTime), word(cmp.Or(e.User, "-")), word(cmp.Or(e.Host, "-")), e.Action, what)
	}
	return table.Flush()
}

// word quotes text that could pass for more than one column.
func word(text string) string {
	if strings.ContainsAny(text, ` "`) {
		return strconv.Quote(text)
	}
	return cli.Printable(text)
}
