package cli

import (
	"encoding/json"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/ops/overview"
)

// PrintJSON writes a command's --json result.
func PrintJSON(cmd *cobra.Command, v any) error {
	out := json.NewEncoder(cmd.OutOrStdout())
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(v)
}

// Printable quotes text that would upset a terminal or a table.
func Printable(text string) string { return overview.Printable(text) }

// SizeText writes a number of bytes like 1.5 GiB.
func SizeText(n int64) string { return humanize.IBytes(uint64(n)) }

var plainWord = regexp.MustCompile(`^[\w./:=+,@-]+$`)

// ShellWord quotes text for a command that the user will paste.
func ShellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// NewTable lines up the tab-separated columns that are written to it, once it is flushed.
func NewTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }
