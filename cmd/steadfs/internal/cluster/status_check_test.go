package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
)

func TestCheckIsUnknownForAnyMistake(t *testing.T) {
	broken := filepath.Join(t.TempDir(), "steadfs.toml")
	if err := os.WriteFile(broken, []byte("cluster =\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for cause, args := range map[string][]string{
		"steadfs.toml:1":  {"status", "--check", "--config", broken},
		"no config file":  {"status", "-check", "--config", broken + ".absent"},
		"--colour":        {"status", "--colour", "--check"},
		"extra":           {"status", "--check", "extra"},
		"json":            {"status", "--check", "--json"},
		"goes with":       {"status", "--check", "--interval", "1s"},
		"perhaps":         {"status", "--check=perhaps"},
		"unknown command": {"statsu", "--check"},
	} {
		var out, said strings.Builder
		code := cli.Program{Commands: Commands, Amend: AsUnknown}.Run(t.Context(), args, &out, &said)
		line := out.String()
		if code != 3 || !strings.HasPrefix(line, "STEADFS UNKNOWN - ") || !strings.Contains(line, cause) || strings.Count(line, "\n") != 1 || said.Len() > 0 {
			t.Errorf("%q exits with %d, and prints %q and %q", args, code, line, &said)
		}
	}
}
