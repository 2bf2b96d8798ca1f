package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// AcceptSingleDash rewrites HDFS's spellings into cobra's: -path becomes the
// flag --path, and -getServiceState or --getServiceState becomes the subcommand
// of that name if there is one. Flags' values and all after "--" are left alone.
func AcceptSingleDash(cmd *cobra.Command, args []string) []string {
	args = slices.Clone(args)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		word := strings.TrimLeft(args[i], "-")
		name, _, hasValue := strings.Cut(word, "=")
		flag := findFlag(cmd, name)
		switch {
		case word != args[i] && (flag != nil || name == "help"):
			if len(name) > 1 {
				args[i] = "--" + word
			}
			if flag != nil && flag.NoOptDefVal == "" && !hasValue {
				i++
			}
		case findSubcommand(cmd, word) != nil:
			cmd, args[i] = findSubcommand(cmd, word), word
		}
	}
	return args
}

func findFlag(cmd *cobra.Command, name string) *pflag.Flag {
	if len(name) == 1 {
		return cmd.Flags().ShorthandLookup(name)
	}
	return cmd.Flag(name)
}

func findSubcommand(cmd *cobra.Command, name string) *cobra.Command {
	for _, sub := range cmd.Commands() {
		if sub.Name() == name || sub.HasAlias(name) {
			return sub
		}
	}
	return nil
}
