package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// suggest improves the error for a command line that cmd has refused, if that
// holds a mistyped subcommand. cobra suggests only at the top, and elsewhere
// may blame a flag of the subcommand that was meant.
func suggest(cmd *cobra.Command, args []string, refusal error) error {
	// Words such as safemode's are subcommands to whoever types them.
	choices := &cobra.Command{SuggestionsMinimumDistance: 1}
	offer := func(names ...string) {
		for _, name := range names {
			choices.AddCommand(&cobra.Command{Use: name, Run: func(*cobra.Command, []string) {}})
		}
	}
	offer(cmd.ValidArgs...)
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			offer(sub.Name())
			offer(sub.Aliases...)
		}
	}
	typed := firstStranger(cmd, args)
	word := strings.TrimLeft(typed, "-")
	if word == "" || slices.Contains(cmd.ValidArgs, typed) {
		return refusal
	}
	near := choices.SuggestionsFor(word)
	if len(near) == 0 { // two slips of the finger are considered only if one explains nothing
		choices.SuggestionsMinimumDistance = 2
		near = choices.SuggestionsFor(word)
	}
	// -r is a flag, however close to rm.
	if len(near) == 0 || word != typed && len(word) < 3 {
		return refusal
	}
	return fmt.Errorf("unknown command %q: did you mean %s?", typed, strings.Join(near, " or "))
}

// firstStranger is the first argument that is neither part of cmd's name, nor
// one of its flags, nor a flag's value.
func firstStranger(cmd *cobra.Command, args []string) string {
	at := cmd.Root()
	for i := 0; i < len(args); i++ {
		word := strings.TrimLeft(args[i], "-")
		name, _, hasValue := strings.Cut(word, "=")
		switch flag := findFlag(cmd, name); {
		case word != args[i] && flag != nil:
			if flag.NoOptDefVal == "" && !hasValue {
				i++
			}
		case at != cmd && findSubcommand(at, word) != nil:
			at = findSubcommand(at, word)
		default:
			return args[i]
		}
	}
	return ""
}
