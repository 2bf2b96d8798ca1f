package metadata

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
)

const reloadEvery = time.Second

// reload keeps the JournalNodes' addresses as the config file has them. A wrong
// address is harmless, as every request names its cluster and its node.
func (n *namenode) reload(ctx context.Context) {
	var reported string
	for n.env.Reload != nil && pace.Sleep(ctx, pace.Next(reloadEvery)) {
		switch err := n.followJournalNodes(); {
		case err == nil:
			reported = ""
		case err.Error() != reported:
			reported = err.Error()
			n.env.Log.Warn("ignoring the changed config file", "error", err)
		}
	}
}

func (n *namenode) followJournalNodes() error {
	cfg, err := n.env.Reload()
	if err != nil {
		return err
	}
	if cfg.Cluster != n.env.Config.Cluster {
		return errs.WrongCluster.Errorf("it describes cluster %q, not %q: put this cluster's file back", cfg.Cluster, n.env.Config.Cluster)
	}
	return n.journal.SetNodes(cfg.JournalNodes)
}
