package survey

import (
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// noteOtherVoters gives a problem to each JournalNode whose voters are not those of
// cfg, unless a roster overrules that file. No daemon may have read it yet, but the next to start would.
func noteOtherVoters(cfg *config.Config, answers []*wire.NodeStatus) {
	for _, a := range answers {
		if voters := config.Voters(a.Voters); voters != "" && voters != cfg.Voters() && cfg.Roster() == nil {
			a.Problem = voters.Mismatch("this config file", cfg.Voters())
		}
	}
}
