package wire

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// Calls that read files.
var (
	Lookup = declare[LookupRequest, Attr]("NameNode.Lookup", Spec[LookupRequest]{
		Role: credentials.ReadOnly, Effect: Reads,
		Uses: func(r *LookupRequest) []Use { return []Use{{Inode: r.Parent, Needs: access.Search}} },
	})
	GetAttr = declare[InodeRequest, Attr]("NameNode.GetAttr", Spec[InodeRequest]{
		Role: credentials.ReadOnly, Effect: Reads,
		Uses: func(r *InodeRequest) []Use { return []Use{{Inode: r.Inode}} },
	})
	ReadDir = declare[ReadDirRequest, ReadDirReply]("NameNode.ReadDir", Spec[ReadDirRequest]{
		Role: credentials.ReadOnly, Effect: Reads,
		Uses: func(r *ReadDirRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Read}} },
	})
	GetXattrs = declare[InodeRequest, Xattrs]("NameNode.GetXattrs", Spec[InodeRequest]{
		Role: credentials.ReadOnly, Effect: Reads,
		Uses: func(r *InodeRequest) []Use { return []Use{{Inode: r.Inode}} },
	})
	GetExtents = declare[ExtentsRequest, ExtentsReply]("NameNode.GetExtents", Spec[ExtentsRequest]{
		Role: credentials.ReadOnly, Effect: Reads,
		Uses: func(r *ExtentsRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Read, OrRuns: true}} },
	})
	GetSpace = declare[Empty, Space]("NameNode.GetSpace", Spec[Empty]{Role: credentials.ReadOnly, Effect: Reads})
)

// Calls that change files. Each carries a Call.
var (
	Create = declare[CreateRequest, Changed]("NameNode.Create", Spec[CreateRequest]{
		Role: credentials.Client, Effect: Changes, Grows: always[CreateRequest],
		Uses: func(r *CreateRequest) []Use { return []Use{naming(r.Parent, nil)} },
	})
	Link = declare[LinkRequest, Changed]("NameNode.Link", Spec[LinkRequest]{
		Role: credentials.Client, Effect: Changes, Grows: always[LinkRequest],
		Uses: func(r *LinkRequest) []Use {
			return []Use{naming(r.Parent, nil), {Inode: r.Inode, Needs: access.Read | access.Write, Changes: true}}
		},
	})
	Remove = declare[RemoveRequest, Changed]("NameNode.Remove", Spec[RemoveRequest]{
		Role: credentials.Client, Effect: Changes,
		Uses: func(r *RemoveRequest) []Use { return []Use{naming(r.Parent, r.Name)} },
	})
	Rename = declare[RenameRequest, Changed]("NameNode.Rename", Spec[RenameRequest]{
		Role: credentials.Client, Effect: Changes, Grows: always[RenameRequest],
		Uses: func(r *RenameRequest) []Use { return []Use{naming(r.Parent, r.Name), naming(r.NewParent, r.NewName)} },
	})
	SetAttr = declare[SetAttrRequest, Changed]("NameNode.SetAttr", Spec[SetAttrRequest]{
		Role: credentials.Client, Effect: Changes,
		Uses: func(r *SetAttrRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Write, Changes: true}} },
	})
	SetXattr = declare[SetXattrRequest, Changed]("NameNode.SetXattr", Spec[SetXattrRequest]{
		Role: credentials.Client, Effect: Changes,
		Uses:  func(r *SetXattrRequest) []Use { return []Use{{Inode: r.Inode, Changes: true}} },
		Grows: func(r *SetXattrRequest) bool { return !r.Remove },
	})
	Allocate = declare[AllocateRequest, Block]("NameNode.Allocate", Spec[AllocateRequest]{
		Role: credentials.Client, Effect: Tends,
		Items: func(r *AllocateRequest) int { return len(r.Avoid) },
	})
	// Commit needs no permission: Acquire checked that, and a refusal would lose accepted writes.
	Commit = declare[CommitRequest, Changed]("NameNode.Commit", Spec[CommitRequest]{
		Role: credentials.Client, Effect: Tends,
		Uses:  func(r *CommitRequest) []Use { return []Use{{Inode: r.Inode, Changes: true}} },
		Items: func(r *CommitRequest) int { return max(len(r.Extents), len(r.Ends)) },
		Grows: func(r *CommitRequest) bool { return !r.SameBytes && slices.ContainsFunc(r.Extents, (*Extent).hasBytes) },
	})
	Clone = declare[CloneRequest, CloneReply]("NameNode.Clone", Spec[CloneRequest]{
		Role: credentials.Client, Effect: Changes, Grows: always[CloneRequest],
		Uses: func(r *CloneRequest) []Use {
			return []Use{{Inode: r.Inode, Changes: true, Fills: true}, {Inode: r.Source, Needs: access.Read}}
		},
	})
)

// naming is the use of a directory in which a name is made, replaced or removed.
func naming(dir uint64, unlinks []byte) Use {
	return Use{Inode: dir, Needs: access.Write | access.Search, Changes: true, Unlinks: unlinks}
}

// Calls about sessions, leases and locks. Those without a Call may safely run twice.
var (
	OpenSession = declare[SessionInfo, OpenSessionReply]("NameNode.OpenSession", Spec[SessionInfo]{Role: credentials.ReadOnly, Effect: Tends})
	Renew       = declare[RenewRequest, RenewReply]("NameNode.Renew", Spec[RenewRequest]{
		Role: credentials.ReadOnly, Effect: Reads,
		Session: func(r *RenewRequest) uint64 { return r.Session },
	})
	// CloseSession releases all that the session has. Sent again it gets errs.Expired.
	CloseSession = declare[SessionRequest, Empty]("NameNode.CloseSession", Spec[SessionRequest]{Role: credentials.ReadOnly, Effect: Tends})
	Claim        = declare[ClaimRequest, Empty]("NameNode.Claim", Spec[ClaimRequest]{
		Role: credentials.ReadOnly, Effect: Tends,
		Items: func(r *ClaimRequest) int { return len(r.Claim) + len(r.Unclaim) },
	})
	Acquire = declare[AcquireRequest, Changed]("NameNode.Acquire", Spec[AcquireRequest]{
		Role: credentials.Client, Effect: Changes,
		Uses: func(r *AcquireRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Write, Fills: true}} },
	})
	AwaitLease = declare[AwaitLeaseRequest, Awaited]("NameNode.AwaitLease", Spec[AwaitLeaseRequest]{
		Role: credentials.Client, Effect: Reads,
		Session: func(r *AwaitLeaseRequest) uint64 { return r.Session },
		Uses:    func(r *AwaitLeaseRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Write}} },
	})
	Release = declare[ReleaseRequest, Empty]("NameNode.Release", Spec[ReleaseRequest]{
		Role: credentials.ReadOnly, Effect: Tends,
		Items: func(r *ReleaseRequest) int { return len(r.Leases) + len(r.Seal) },
	})
	// SetLock refuses a write lock to a read-only certificate.
	SetLock = declare[SetLockRequest, Changed]("NameNode.SetLock", Spec[SetLockRequest]{
		Role: credentials.ReadOnly, Effect: Tends,
		Uses: func(r *SetLockRequest) []Use { return []Use{{Inode: r.Inode}} },
	})
	GetLock = declare[LockQuery, Lock]("NameNode.GetLock", Spec[LockQuery]{
		Role: credentials.ReadOnly, Effect: Reads,
		Session: func(r *LockQuery) uint64 { return r.Lock.GetSession() },
		Uses:    func(r *LockQuery) []Use { return []Use{{Inode: r.Inode}} },
	})
	AwaitLock = declare[LockQuery, Awaited]("NameNode.AwaitLock", Spec[LockQuery]{
		Role: credentials.ReadOnly, Effect: Reads,
		Session: func(r *LockQuery) uint64 { return r.Lock.GetSession() },
		Uses:    func(r *LockQuery) []Use { return []Use{{Inode: r.Inode}} },
	})
	LostLocks = declare[LostLocksRequest, LostLocksReply]("NameNode.LostLocks", Spec[LostLocksRequest]{
		Role: credentials.ReadOnly, Effect: Reads,
		Session: func(r *LostLocksRequest) uint64 { return r.Session },
	})
)

// Calls for operators, all safe to run twice.
var (
	// ListSessions takes up to half a second, waiting for sessions to answer.
	ListSessions = declare[Empty, Sessions]("NameNode.ListSessions", Spec[Empty]{Role: credentials.ReadOnly, Effect: Reads})
	Report       = declare[Empty, ClusterReport]("NameNode.Report", Spec[Empty]{Role: credentials.ReadOnly, Effect: Reads})
	Evict        = declare[EvictRequest, Empty]("Admin.Evict", Spec[EvictRequest]{Role: credentials.Admin, Effect: Tends})
	OpenFiles    = declare[InodeRequest, OpenFilesReply]("Admin.OpenFiles", Spec[InodeRequest]{
		Role: credentials.Admin, Effect: Reads,
		Uses: func(r *InodeRequest) []Use { return []Use{{Inode: r.Inode}} },
	})
	// RecoverLease recalls a file's lease, and takes it by force after half a second.
	RecoverLease = declare[InodeRequest, Attr]("Admin.RecoverLease", Spec[InodeRequest]{
		Role: credentials.Admin, Effect: Tends,
		Uses: func(r *InodeRequest) []Use { return []Use{{Inode: r.Inode}} },
	})
	SetSafeMode = declare[SafeModeRequest, Empty]("Admin.SetSafeMode", Spec[SafeModeRequest]{Role: credentials.Admin, Effect: Tends})
	Drain       = declare[DrainRequest, Empty]("Admin.Drain", Spec[DrainRequest]{Role: credentials.Admin, Effect: Tends})
	Rebalance   = declare[Empty, Rebalanced]("Admin.Rebalance", Spec[Empty]{Role: credentials.Admin, Effect: Changes})
	SetPolicy   = declare[SetPolicyRequest, Attr]("Admin.SetPolicy", Spec[SetPolicyRequest]{
		Role: credentials.Admin, Effect: Changes,
		Uses: func(r *SetPolicyRequest) []Use { return []Use{{Inode: r.Inode, Changes: true}} },
	})
	Fsck       = declare[FsckRequest, FsckReply]("Admin.Fsck", Spec[FsckRequest]{Role: credentials.Admin, Effect: Reads})
	References = declare[ReferencesRequest, ReferencesReply]("Admin.References", Spec[ReferencesRequest]{Role: credentials.Admin, Effect: Reads})
	TakeHold   = declare[TakeHoldRequest, Hold]("Admin.TakeHold", Spec[TakeHoldRequest]{Role: credentials.Admin, Effect: Tends, Level: LevelHolds})
	SettleHold = declare[HoldRequest, Hold]("Admin.SettleHold", Spec[HoldRequest]{Role: credentials.Admin, Effect: Tends})
	DropHold   = declare[HoldRequest, Empty]("Admin.DropHold", Spec[HoldRequest]{Role: credentials.Admin, Effect: Tends})
	// GetToken gives a new token to read a block, for work that outlasts one.
	GetToken = declare[TokenRequest, Token]("Admin.GetToken", Spec[TokenRequest]{Role: credentials.Admin, Effect: Reads})
)

// Calls for the compactor.
var (
	GetWork = declare[WorkRequest, WorkReply]("Admin.GetWork", Spec[WorkRequest]{Role: credentials.Node, Effect: Reads})
	Shorten = declare[ShortenRequest, ShortenReply]("Admin.Shorten", Spec[ShortenRequest]{Role: credentials.Node, Effect: Changes})
	Swap    = declare[SwapRequest, SwapReply]("NameNode.Swap", Spec[SwapRequest]{
		Role: credentials.Node, Effect: Changes,
		Items: func(r *SwapRequest) int { return max(len(r.Moves)+len(r.Rewritten), len(r.Ends)) },
	})
)
