package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
)

func expectUsageError(t *testing.T, line, want string) {
	t.Helper()
	var out strings.Builder
	if code := steadfs.Run(t.Context(), strings.Fields(line), &out, &out); code != cli.ExitUsage || !strings.Contains(out.String(), want) {
		t.Errorf("%s: exit %d and %q, not %d and %q", line, code, &out, cli.ExitUsage, want)
	}
}

func TestEveryMistypedSubcommandGetsASuggestion(t *testing.T) {
	walk(steadfs.Root(), func(cmd *cobra.Command) {
		if _, line, ok := strings.Cut(cmd.CommandPath(), " "); ok {
			expectUsageError(t, line+"q", "did you mean")
			expectUsageError(t, line+"q", " "+cmd.Name())
		}
	})
	for line, want := range map[string]string{
		"fs rmm -r /x":             "did you mean rm?",
		"--config x fs mkdr /x":    "did you mean mkdir?",
		"haadmin -getServiceStat":  "did you mean getServiceState?",
		"ec -setpolicy -path /x":   "setPolicy",
		"dfsadmin -listOpenFile":   "did you mean listOpenFiles?",
		"admin safemode laeve":     "did you mean leave?",
		"completion bsh":           "bash",
		"fs -r":                    "unknown shorthand flag",
		"fs nothing-like-it":       "unknown command",
		"admin safemode get extra": "accepts 1 arg",
	} {
		expectUsageError(t, line, want)
	}
}
