package metadata

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

const reloadEvery = time.Second

// readRoster learns the roster of a state that has come from elsewhere than the journal.
func (n *namenode) readRoster() {
	if view, err := n.store.View(); err == nil { // else the other nodes tell
		defer view.Close()
		if r := (state.View{Reader: view}).Roster(); view.Err() == nil {
			n.env.Config.Learn(r)
		}
	}
}

// followMembers keeps the journal and the block map to the roster, and the JournalNodes'
// addresses as the config file has them. A wrong address is harmless, as every request
// names its cluster and its node.
func (n *namenode) followMembers(ctx context.Context) {
	var followed *config.Config
	file, reported := n.env.Config, ""
	for ctx.Err() == nil {
		cfg, changed := n.env.Config.Watch()
		if cfg != followed {
			followed = cfg
			n.blocks.Follow(cfg)
		}
		edited, err := n.reread()
		if err == nil {
			err = n.journal.SetNodes(edited.Under(cfg.Roster()))
		}
		if err == nil {
			file, reported = edited, ""
		} else if _ = n.journal.SetNodes(file.Under(cfg.Roster())); err.Error() != reported && ctx.Err() == nil { // that file has passed before
			reported = err.Error()
			n.env.Log.Warn("ignoring the changed config file", "error", err)
		}
		pace.SleepUntil(ctx, pace.Next(reloadEvery), changed)
	}
}

func (n *namenode) reread() (*config.Config, error) {
	if n.env.Reload == nil {
		return n.env.Config, nil
	}
	cfg, err := n.env.Reload()
	switch own := n.env.Config; {
	case err != nil:
		return nil, err
	case cfg.Cluster != own.Cluster:
		return nil, errs.WrongCluster.Errorf("it describes cluster %q, not %q: put this cluster's file back", cfg.Cluster, own.Cluster)
	case cfg.HA.Policy != own.HA.Policy:
		return nil, errs.Invalid.Errorf("it has the policy %s, not %s: see 'steadfs convert'", cfg.HA.Policy, own.HA.Policy)
	}
	return cfg, nil
}

// awaitNewSettings reports whether the settings came to differ from a term's before ctx ended.
func awaitNewSettings(ctx context.Context, term *config.Config) bool {
	for {
		cfg, changed := term.Watch()
		if !maps.Equal(cfg.Roster().GetSettings(), term.Roster().GetSettings()) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// standbys lists the NameNodes, backups aside, that could take over now.
func (n *namenode) standbys(ctx context.Context) (names []ids.Node) {
	peers, checkpoint := n.peers(), n.store.Durable()
	for i, s := range askPeers(ctx, peers) {
		if s.GetState() == wire.StateStandby && s.Ready && !s.Damaged && ids.Txid(s.Txid) >= max(checkpoint, 1) && !peers[i].hosted {
			names = append(names, peers[i].name)
		}
	}
	return names
}

// peers lists the other NameNodes. The places for backups come last.
func (n *namenode) peers() []*peer {
	return slices.DeleteFunc(slices.Clone(n.nameNodes.All()), func(p *peer) bool { return p.name == n.env.Name })
}

// keepPeers follows the NameNodes as they come and go.
func (n *namenode) keepPeers(ctx context.Context) {
	n.nameNodes.Run(ctx, func(member context.Context, p *peer) {
		<-member.Done()
		p.conn.Close()
	})
}
