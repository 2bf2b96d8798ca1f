package active

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

func unsettled(member *wire.Member) bool {
	return member.Leaving || member.Role == config.RoleJournalNode && !member.Voter
}

// tend takes the next step of any member that is joining or leaving.
func (m *members) tend() error {
	known := m.Config.Current().Roster()
	if known != nil && known.Version == m.settled {
		return nil
	}
	var inStep []ids.Node
	if slices.ContainsFunc(known.GetMembers(), func(n *wire.Member) bool { return unsettled(n) && n.Role == config.RoleJournalNode }) {
		inStep = m.Voting.InStep(m.pipeline.Life())
	}
	return m.pipeline.Background("TendMembers", func(tx *state.Tx) error {
		if tx.View().Level() < wire.LevelHolds {
			return nil
		}
		r, listed, err := m.current(tx.View())
		switch {
		case err != nil:
			return err
		case listed:
			tx.Amend(r, listing(r))
		default:
			if what := m.next(tx.View(), r, inStep); what != nil {
				m.Log.Info("the members have changed", "what", what.Key, "now", what.After)
				tx.Amend(r, what)
			} else if !slices.ContainsFunc(r.Members, unsettled) {
				m.settled = r.Version
			}
		}
		return nil
	})
}

// next takes one step in r, or returns nil.
func (m *members) next(v state.View, r *wire.Roster, inStep []ids.Node) *wire.Amendment {
	// A NameNode that only config files list must be known to every host once it leads.
	if slices.ContainsFunc(m.Config.NameNodes, func(n config.NameNode) bool { return n.Name == m.Name }) && r.Member(string(m.Name)) == nil && !r.HasRemoved(string(m.Name)) {
		self := (&wire.Roster{Members: m.Config.Describe()}).Member(string(m.Name))
		r.Members = append(r.Members, self)
		return progress(self, "", self.Role+" at "+self.Address)
	}
	for _, member := range r.Members {
		var what *wire.Amendment
		switch {
		case !unsettled(member):
		case member.Role == config.RoleJournalNode:
			what = m.nextOfJournalNode(r, member, inStep)
		case member.Role == config.RoleDataNode:
			what = m.nextOfDataNode(v, r, member)
		}
		if what != nil {
			return what
		}
	}
	return nil
}

// nextOfJournalNode keeps the rules in docs/journal.md.
func (m *members) nextOfJournalNode(r *wire.Roster, member *wire.Member, inStep []ids.Node) *wire.Amendment {
	if _, number := m.Voting.Voters(); number != r.VotersNumber {
		return nil // this writer's set is not the latest, and the next epoch goes on
	}
	switch {
	case member.Leaving && !member.Voter:
		return strike(r, member, "leaving")
	case member.Leaving && spareJournalNode(r, member, inStep) == nil:
		member.Voter, r.VotersNumber = false, r.VotersNumber+1
		return progress(member, "voter", "no voter")
	case !member.Leaving && mayVote(r, member, inStep):
		member.Voter, r.VotersNumber = true, r.VotersNumber+1
		return progress(member, "learner", "voter")
	}
	return nil
}

// mayVote reports whether a learner is in step, and with it a majority of the larger set.
func mayVote(r *wire.Roster, learner *wire.Member, inStep []ids.Node) bool {
	voters, sound := 0, 0
	for _, member := range r.Members {
		if member.Voter || member == learner {
			if voters++; slices.Contains(inStep, ids.Node(member.Name)) {
				sound++
			}
		}
	}
	return slices.Contains(inStep, ids.Node(learner.Name)) && sound > voters/2
}

func (m *members) nextOfDataNode(v state.View, r *wire.Roster, member *wire.Member) *wire.Amendment {
	if !v.Registered(member.Name).GetDraining() {
		member.Leaving = false // it has been recommissioned
		return progress(member, "leaving", "member")
	}
	// A node also looks empty while its disk is away, so no block may be in want of a shard.
	report := m.dataNodes()
	if report.Counting || report.SafeMode != "" || report.MissingBlocks > 0 || v.Totals().SafeMode {
		return nil
	}
	i := slices.IndexFunc(report.Datanodes, func(n *wire.DataNodeReport) bool { return n.Name == member.Name })
	if i >= 0 && report.Datanodes[i].Drained && (report.Datanodes[i].FailedDisks == 0 || report.DegradedBlocks == 0) {
		return strike(r, member, "leaving")
	}
	return nil
}
