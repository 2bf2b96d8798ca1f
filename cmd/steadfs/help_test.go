package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
)

// walk visits the commands that help lists.
func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			walk(sub, visit)
		}
	}
}

func TestEveryCommandHasHelpWithAnExampleOfItself(t *testing.T) {
	walk(steadfs.Root(), func(cmd *cobra.Command) {
		path := cmd.CommandPath()
		var help strings.Builder
		code := steadfs.Run(t.Context(), append(strings.Fields(path)[1:], "--help"), &help, &help)
		if code != 0 || cmd.Short == "" || !strings.Contains(help.String(), "Examples:") {
			t.Errorf("%s needs a Short and an Example; --help exits %d with:\n%s", path, code, &help)
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Usage == "" && !f.Hidden {
				t.Errorf("%s does not explain --%s", path, f.Name)
			}
		})
		shown := false
		for _, match := range exampleLine.FindAllStringSubmatch(strings.ReplaceAll(cmd.Example, "\\\n", ""), -1) {
			named, err := parseOnly(exampleWord.FindAllString(match[1], -1))
			if err != nil {
				t.Errorf("%s has the example %q, which is refused: %v", path, match[0], err)
			}
			shown = shown || strings.HasPrefix(named+" ", path+" ")
		}
		if !shown {
			t.Errorf("no example of %s uses it", path)
		}
	})
}

var (
	exampleLine = regexp.MustCompile(`(?m)(?:^|[\s(])steadfs ([^|<>#&;)\n]*)`)
	exampleWord = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
)

// parseOnly checks a command line without running it, and names its command.
func parseOnly(args []string) (path string, err error) {
	root := steadfs.Root()
	cmd, rest, err := root.Find(cli.AcceptSingleDash(root, args))
	if err != nil {
		return "", err
	}
	if err := cmd.ParseFlags(rest); err != nil {
		return "", err
	}
	if err := cmd.ValidateFlagGroups(); err != nil {
		return "", err
	}
	return cmd.CommandPath(), cmd.ValidateArgs(cmd.Flags().Args())
}

func TestTheManualNamesEveryCommand(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	walk(steadfs.Root(), func(cmd *cobra.Command) {
		if !regexp.MustCompile("[ `-]" + regexp.QuoteMeta(cmd.Name()) + `\b`).Match(manual) {
			t.Errorf("docs/commands.md lacks %s", cmd.CommandPath())
		}
	})
}
