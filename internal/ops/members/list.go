package members

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// The values of Row.Standing.
const (
	Member  = "member"
	Joining = "joining"
	Leaving = "leaving"
	// Unlisted is a node that only this host's config file has.
	Unlisted = "unlisted"
)

// Row is one member. Scripts may rely on all but Detail.
type Row struct {
	Name     string `json:"name"`
	Role     string `json:"role"`
	Address  string `json:"address"`
	Standing string `json:"standing"`
	// State is as in status.
	State string `json:"state"`
	// Detail says how far a change has come, or what keeps the member from doing its part.
	Detail string `json:"detail,omitempty"`
}

// List describes the members, or only the one that is named.
func (c Changer) List(ctx context.Context, only string) ([]Row, error) {
	cfg, err := c.Current(ctx)
	if err != nil {
		return nil, err
	}
	report, err := wire.Report.Call(ctx, c.Active, new(wire.Empty))
	if err != nil {
		return nil, err
	}
	nodes := slices.DeleteFunc(cfg.Nodes(), func(n config.Node) bool {
		return only != "" && string(n.Entry) != only && n.Role != config.RoleNameNode
	})
	all := survey.All(ctx, c.Env.Endpoint(), nodes)
	active, rows := survey.Active(all), []Row{}
	for i, n := range nodes {
		if n.Role == config.RoleZKFC || only != "" && string(n.Name) != only {
			continue
		}
		s, m := all[i], cfg.Roster().Member(string(n.Name))
		row := Row{Name: string(n.Name), Role: n.Role, Address: n.Address, Standing: standing(m, cfg.Roster()), State: s.State}
		zkfc := slices.IndexFunc(nodes, func(z config.Node) bool { return z.Role == config.RoleZKFC && z.Entry == n.Name })
		switch dn := slices.IndexFunc(report.Datanodes, func(d *wire.DataNodeReport) bool { return d.Name == row.Name }); {
		case row.Standing == Leaving && dn >= 0:
			row.Detail = draining(report, report.Datanodes[dn])
		case row.Standing == Leaving:
			row.Detail = "leaving the quorum, which needs a majority of the others in step"
		case s.State == wire.StateDown:
			row.Detail = "waiting for it to start at " + n.Address
		case row.Standing == Joining:
			row.Detail = fmt.Sprintf("a learner, at txid %d of %d", s.Txid, max(active.GetTxid(), s.Txid))
		case !s.Ready:
			row.Detail = cmp.Or(s.Problem, "starting")
		case s.State == wire.StateStandby && !standsBy(s, active):
			row.Detail = fmt.Sprintf("catching up, at txid %d of %d", s.Txid, active.GetTxid())
		case zkfc >= 0 && !all[zkfc].Ready:
			row.Detail = "its ZKFC does not stand for election: " + all[zkfc].Problem
		case n.Role == config.RoleDataNode && (dn < 0 || report.Datanodes[dn].State != wire.DataNodeLive):
			row.Detail = "the active NameNode does not hear from it"
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func standing(m *wire.Member, r *wire.Roster) string {
	switch {
	case r == nil:
	case m == nil:
		return Unlisted
	case m.Leaving:
		return Leaving
	case m.Role == config.RoleJournalNode && !m.Voter:
		return Joining
	}
	return Member
}

func draining(report *wire.ClusterReport, n *wire.DataNodeReport) string {
	switch {
	case report.SafeMode != "":
		return "safe mode is " + report.SafeMode
	case n.State == wire.DataNodeSilent:
		return "it does not answer, and its shards are rebuilt after storage.dead-after"
	case (n.State == wire.DataNodeDead || n.Shards == 0) && report.DegradedBlocks+report.MissingBlocks == 0:
		return "checking that no block needs it"
	case n.State == wire.DataNodeDead || n.Shards == 0:
		return fmt.Sprintf("%d blocks are still to be rebuilt", report.DegradedBlocks+report.MissingBlocks)
	case len(report.Holds) > 0:
		return fmt.Sprintf("%d shards are still to move; those that a hold keeps wait for it to end if no node can take them", n.Shards)
	}
	return fmt.Sprintf("%d shards are still to move", n.Shards)
}
