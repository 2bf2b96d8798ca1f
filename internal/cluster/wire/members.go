package wire

import (
	"slices"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// GetRoster is answered by every daemon, from memory.
var GetRoster = rpc.Method[RosterRequest, RosterReply]{Name: "Node.GetRoster", Role: credentials.ReadOnly, Confined: true}

// Calls about members and settings, all safe to run twice. A change of members only
// begins with its call: the active takes the further steps.
var (
	AddMember     = declare("Admin.AddMember", Spec[MemberRequest, Roster]{Role: credentials.Admin, Effect: Tends, Level: LevelHolds})
	RemoveMember  = declare("Admin.RemoveMember", Spec[MemberRequest, Roster]{Role: credentials.Admin, Effect: Tends, Level: LevelHolds})
	ChangeSetting = declare("Admin.ChangeSetting", Spec[SettingRequest, Roster]{Role: credentials.Admin, Effect: Tends, Level: LevelHolds})
	// ReadRoster, unlike GetRoster, shows every change that has been answered.
	ReadRoster     = declare("NameNode.ReadRoster", Spec[Empty, Roster]{Role: credentials.ReadOnly, Effect: Reads, Confined: true})
	ListAmendments = declare("Admin.ListAmendments", Spec[Empty, Amendments]{Role: credentials.Admin, Effect: Reads})
)

// Member returns the member of that name, or nil.
func (r *Roster) Member(name string) *Member {
	if i := slices.IndexFunc(r.GetMembers(), func(m *Member) bool { return m.Name == name }); i >= 0 {
		return r.Members[i]
	}
	return nil
}

// HasRemoved reports whether a name is refused.
func (r *Roster) HasRemoved(name string) bool { return slices.Contains(r.GetRemoved(), name) }

// ExtendCertificate gives the caller the newest certificate for its key, in DER. A NameNode
// whose host does not have the authority answers errs.Unsupported.
var ExtendCertificate = rpc.Method[Empty, wrapperspb.BytesValue]{Name: "Authority.Extend", Role: credentials.ReadOnly, Confined: true}

// Invite makes a join token. It too is errs.Unsupported where the authority is not.
var Invite = rpc.Method[InviteRequest, Invited]{Name: "Authority.Invite", Role: credentials.Admin}
