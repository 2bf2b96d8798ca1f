package cli

import (
	"path/filepath"
	"runtime"
	"testing"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/local"
)

func TestTryingAgainToEnlistAddsNoProcessors(t *testing.T) {
	t.Setenv("GOMAXPROCS", "")
	cmd := new(cobra.Command)
	cmd.Flags().String("config", filepath.Join(t.TempDir(), "steadfs.toml"), "")
	var counts [2]int
	for i := range counts {
		leave, err := Enlist(cmd, local.Record{Role: config.RoleMount})
		if err != nil {
			t.Fatal(err)
		}
		leave()
		counts[i] = runtime.GOMAXPROCS(0)
	}
	if counts[0] != counts[1] {
		t.Errorf("it had %d processors, and then %d", counts[0], counts[1])
	}
}
