package active

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

const (
	// maxRoster bounds the roster's bytes, and maxRemoved the names that stay refused.
	maxRoster  = 512 << 10
	maxRemoved = 2048
)

// Voting is the term's journal writer. See journal.Writer.
type Voting interface {
	Voters() (config.Voters, uint64)
	InStep(context.Context) []ids.Node
}

// members changes the roster. A call only says what is wanted, and tend takes the steps.
type members struct {
	*parts
	// settled belongs to tend: the version of a roster that leaves it nothing to do.
	settled uint64
}

// current returns the roster to change. Where the state has none that applies, as at the
// first start, after a restore or after a conversion, it lists what this NameNode goes by.
func (m *members) current(v state.View) (r *wire.Roster, listed bool, err error) {
	cfg, r := m.Config.Current(), v.Roster()
	known := cfg.Roster()
	if len(r.Members) > 0 && r.Policy == cfg.HA.Policy && r.Version >= known.GetVersion() {
		return r, false, nil
	}
	voters, number := m.Voting.Voters()
	if voters != cfg.Voters() || number < cfg.VotersNumber {
		return nil, false, errs.Overloaded.Errorf("the JournalNodes are changing")
	}
	if known != nil {
		r.Version, r.Settings, r.Removed = max(r.Version, known.Version), known.Settings, known.Removed
	}
	r = proto.CloneOf(r)
	r.Policy, r.Members, r.VotersNumber = cfg.HA.Policy, cfg.Describe(), number
	r.Removed = slices.DeleteFunc(r.Removed, func(name string) bool { return r.Member(name) != nil })
	return r, true, nil
}

// amend runs a caller's change, which returns nil if there is nothing to do.
func (m *members) amend(ctx context.Context, by string, change func(*state.Tx, *wire.Roster) (*wire.Amendment, error)) (*wire.Roster, error) {
	return pipeline.Command(ctx, m.pipeline, func(tx *state.Tx) (*wire.Roster, error) {
		r, listed, err := m.current(tx.View())
		if err != nil {
			return nil, err
		}
		what, err := change(tx, r)
		if err == nil && proto.Size(r) > maxRoster {
			err = errs.TooBig.Errorf("the list of members would take over %d KiB: remove some, or use shorter paths", maxRoster>>10)
		}
		switch {
		case err != nil:
			return nil, err
		case what != nil:
			what.Certificate, what.By = rpc.PeerOf(ctx).Name, wire.Text(by)
			tx.Amend(r, what)
		case listed:
			tx.Amend(r, listing(r))
		}
		return r, nil
	})
}

func listing(r *wire.Roster) *wire.Amendment {
	var names []string
	for _, member := range r.Members {
		names = append(names, member.Name)
	}
	return &wire.Amendment{Key: "members", After: wire.Text(strings.Join(names, " "))}
}

func progress(member *wire.Member, before, after string) *wire.Amendment {
	return &wire.Amendment{Key: "member " + member.Name, Before: before, After: after}
}

func (m *members) add(ctx context.Context, request *wire.MemberRequest) (*wire.Roster, error) {
	return m.amend(ctx, request.By, func(tx *state.Tx, r *wire.Roster) (*wire.Amendment, error) {
		next := proto.CloneOf(request.GetMember())
		switch old, policy := r.Member(next.GetName()), m.Config.HA.Policy; {
		case !slices.Contains([]string{config.RoleNameNode, config.RoleJournalNode, config.RoleDataNode}, next.GetRole()):
			return nil, errs.Invalid.Errorf("there is no role %q: use namenode, journalnode or datanode", next.GetRole())
		case r.HasRemoved(next.Name):
			return nil, errs.Invalid.Errorf("%s has been removed, and a name is never used again: choose another", next.Name)
		case old != nil && (old.Role != next.Role || old.Address != next.Address):
			return nil, errs.Exists.Errorf("%s is the %s at %s: choose another name", old.Name, old.Role, old.Address)
		case old != nil && old.Leaving:
			if old.Leaving = false; old.Role == config.RoleDataNode {
				return progress(old, "leaving", "member"), tx.Drain(ids.Node(old.Name), false)
			}
			return progress(old, "leaving", "member"), nil
		case old != nil:
			return nil, nil
		case next.Role == config.RoleJournalNode && policy != config.PolicyReplicated, next.Role == config.RoleNameNode && policy == config.PolicyStandalone:
			return nil, errs.Invalid.Errorf("the %s policy has no place for another %s: see 'steadfs convert'", policy, next.Role)
		}
		// Its own table is checked, even if this host's file has another of that name.
		if slices.ContainsFunc(m.Config.File().Nodes(), func(n config.Node) bool {
			return string(n.Name) == next.Name && (n.Role != next.Role || n.Address != next.Address)
		}) {
			return nil, errs.Exists.Errorf("the active's config file has another node named %s: choose another name", next.Name)
		}
		if next.Role == config.RoleNameNode {
			if err := requireLearningMounts(tx.View()); err != nil {
				return nil, err
			}
		}
		next.Voter, next.Leaving = false, false
		r.Members = append(r.Members, next)
		return progress(next, "", next.Role+" at "+next.Address), m.Config.Admit(r)
	})
}

// requireLearningMounts fails if a mount would not hear of a new NameNode, and so hang once that leads.
func requireLearningMounts(v state.View) error {
	for _, s := range v.Sessions() {
		if info := s.Info; !s.Ended && len(info.GetMountpoint()) > 0 && info.FeatureLevel < wire.LevelHolds {
			return errs.Unsupported.Errorf("the mount %q on %q is of an earlier release, which would never find another NameNode: "+
				"mount it again with this one, or if it has gone, run 'steadfs admin evict %d'", info.Mountpoint, info.Host, s.Id)
		}
	}
	return nil
}

func (m *members) remove(ctx context.Context, request *wire.MemberRequest) (*wire.Roster, error) {
	name := request.Member.GetName()
	inStep, standbys, report := m.Voting.InStep(ctx), m.Standbys(ctx), m.dataNodes()
	return m.amend(ctx, request.By, func(tx *state.Tx, r *wire.Roster) (*wire.Amendment, error) {
		member := r.Member(name)
		if registered := tx.View().Registered(name); member == nil && registered != nil && !r.HasRemoved(name) {
			member = &wire.Member{Name: name, Role: config.RoleDataNode, Address: registered.Address, Rack: registered.Rack}
			r.Members = append(r.Members, member) // only its own config file has listed it
		}
		switch {
		case member == nil && !r.HasRemoved(name):
			return nil, errs.NotFound.Errorf("there is no member named %q: see 'steadfs member list'", name)
		case member == nil || member.Leaving:
			return nil, nil
		case member.Role == config.RoleNameNode:
			// Another removal may have come between.
			staying := slices.DeleteFunc(slices.Clone(standbys), func(n ids.Node) bool { return string(n) == name || r.HasRemoved(string(n)) })
			if err := m.spareNameNode(member, staying); err != nil {
				return nil, err
			}
			return strike(r, member, "member"), nil
		case member.Role == config.RoleDataNode && (report.MissingBlocks > 0 || tx.View().Totals().SafeMode):
			// After a restore even one that has never reported may have shards.
			return nil, errs.Busy.Errorf("blocks are missing or safe mode is on, and %s may have data that no other has: see 'steadfs status'", name)
		case member.Role == config.RoleDataNode && tx.View().Registered(name) == nil:
			return strike(r, member, "joining"), nil
		case member.Role == config.RoleDataNode:
			if err := m.spareDataNode(r, member, report); err != nil {
				return nil, err
			}
			member.Leaving = true
			return progress(member, "member", "leaving"), tx.Drain(ids.Node(name), true)
		}
		if err := spareJournalNode(r, member, inStep); err != nil {
			return nil, err
		}
		member.Leaving = true
		return progress(member, "member", "leaving"), nil
	})
}

// strike takes a member off the roster for good.
func strike(r *wire.Roster, member *wire.Member, was string) *wire.Amendment {
	r.Members = slices.DeleteFunc(r.Members, func(other *wire.Member) bool { return other == member })
	r.Removed = append(r.Removed[max(len(r.Removed)+1-maxRemoved, 0):], member.Name)
	return progress(member, was, "removed")
}

func (m *members) spareNameNode(member *wire.Member, staying []ids.Node) error {
	switch name := ids.Node(member.Name); {
	case name == m.Name:
		return errs.Busy.Errorf("%s is the active NameNode: fail over to a standby first", name)
	case m.Store.Damage() != nil:
		return errs.Busy.Errorf("the state of %s is damaged, and %s may have a sound one: see 'steadfs status'", m.Name, name)
	case len(staying) == 0:
		return errs.Busy.Errorf("without %s no standby could take over from %s: add a NameNode first, or use 'steadfs member replace'", name, m.Name)
	}
	return nil
}

// spareJournalNode says why the journal cannot do without a node and those that are leaving already.
func spareJournalNode(r *wire.Roster, member *wire.Member, inStep []ids.Node) error {
	staying, sound := 0, 0
	for _, other := range r.Members {
		if other.Voter && !other.Leaving && other != member {
			if staying++; slices.Contains(inStep, ids.Node(other.Name)) {
				sound++
			}
		}
	}
	switch {
	case !member.Voter:
	case staying < config.MinVoters:
		return errs.Busy.Errorf("without %s the journal would have %d voters, and could lose none: add a JournalNode first, or use 'steadfs member replace'", member.Name, staying)
	case sound <= staying/2:
		return errs.Busy.Errorf("without %s only %d of %d voters would be in step, which is no majority: start or upgrade the others, or remove a dead one first", member.Name, sound, staying)
	}
	return nil
}

func (m *members) dataNodes() *wire.ClusterReport {
	report := new(wire.ClusterReport)
	m.warden.Report(report)
	return report
}

func (m *members) spareDataNode(r *wire.Roster, member *wire.Member, report *wire.ClusterReport) error {
	staying := 0
	for _, n := range report.Datanodes {
		if n.Name != member.Name && n.State == wire.DataNodeLive && !n.Draining && !r.Member(n.Name).GetLeaving() {
			staying++
		}
	}
	if needed := m.policy.Parity + 1; staying < needed {
		return errs.Busy.Errorf("without %s only %d DataNodes would be in service, too few to survive %d losses: add one first, or use 'steadfs member replace'", member.Name, staying, needed-1)
	}
	return nil
}

func (m *members) changeSetting(ctx context.Context, request *wire.SettingRequest) (*wire.Roster, error) {
	value, err := "", config.CheckSettingKey(request.Key)
	if request.Value != "" {
		value, err = config.ParseSetting(request.Key, request.Value)
	}
	if err != nil {
		return nil, err
	}
	return m.amend(ctx, request.By, func(_ *state.Tx, r *wire.Roster) (*wire.Amendment, error) {
		what := &wire.Amendment{Key: request.Key, Before: r.Settings[request.Key], After: value}
		if what.Before == value {
			return nil, nil
		}
		if r.Settings == nil {
			r.Settings = map[string]string{}
		}
		if r.Settings[request.Key] = value; value == "" {
			delete(r.Settings, request.Key)
		}
		return what, m.Config.Admit(r)
	})
}

func (m *members) read(ctx context.Context, _ *wire.Empty) (*wire.Roster, error) {
	return pipeline.Read(ctx, m.pipeline, func(v state.View) (*wire.Roster, error) { return v.Roster(), nil })
}
