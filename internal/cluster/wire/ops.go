package wire

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// Calls that read files.
var (
	Lookup = declare("NameNode.Lookup", Spec[LookupRequest, Attr]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true,
		Uses: func(r *LookupRequest) []Use { return []Use{{Inode: r.Parent, Needs: access.Search}} },
		Shows: func(r *LookupRequest, reply *Attr) []Sight {
			return []Sight{{Attr: reply, Names: []Name{{r.Parent, r.Name}}}}
		},
	})
	GetAttr = declare("NameNode.GetAttr", Spec[InodeRequest, Attr]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true,
		Uses:  func(r *InodeRequest) []Use { return []Use{{Inode: r.Inode}} },
		Shows: func(_ *InodeRequest, reply *Attr) []Sight { return []Sight{{Attr: reply}} },
	})
	ReadDir = declare("NameNode.ReadDir", Spec[ReadDirRequest, ReadDirReply]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true,
		Uses:  func(r *ReadDirRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Read}} },
		Shows: listing,
	})
	GetXattrs = declare("NameNode.GetXattrs", Spec[InodeRequest, Xattrs]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true,
		Uses:  func(r *InodeRequest) []Use { return []Use{{Inode: r.Inode}} },
		Shows: func(_ *InodeRequest, reply *Xattrs) []Sight { return []Sight{{Attr: reply.GetAttr()}} },
	})
	GetExtents = declare("NameNode.GetExtents", Spec[ExtentsRequest, ExtentsReply]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true,
		Uses:  func(r *ExtentsRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Read, OrRuns: true}} },
		Shows: func(_ *ExtentsRequest, reply *ExtentsReply) []Sight { return []Sight{{Attr: reply.GetAttr()}} },
	})
	// Locate gives no callback, so its answer is only a hint.
	Locate = declare("NameNode.Locate", Spec[LocateRequest, Located]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true,
		Uses: func(r *LocateRequest) []Use { return []Use{{Inode: r.Inode}, {Inode: r.Top}} },
	})
	GetSpace = declare("NameNode.GetSpace", Spec[Empty, Space]{Role: credentials.ReadOnly, Effect: Reads, Confined: true})
)

// Calls that change files. Each carries a Call.
var (
	Create = declare("NameNode.Create", Spec[CreateRequest, Changed]{
		Role: credentials.Client, Effect: Changes, Confined: true, Grows: always[CreateRequest],
		Uses:  func(r *CreateRequest) []Use { return []Use{naming(r.Parent, nil), {Inode: r.Inode}} },
		Shows: func(r *CreateRequest, reply *Changed) []Sight { return reply.sights(Name{r.Parent, r.Name}) },
	})
	Link = declare("NameNode.Link", Spec[LinkRequest, Changed]{
		Role: credentials.Client, Effect: Changes, Confined: true, Grows: always[LinkRequest],
		Uses: func(r *LinkRequest) []Use {
			return []Use{naming(r.Parent, nil), {Inode: r.Inode, Needs: access.Read | access.Write, Changes: true}}
		},
		Shows: func(r *LinkRequest, reply *Changed) []Sight { return reply.sights(Name{r.Parent, r.Name}) },
	})
	Remove = declare("NameNode.Remove", Spec[RemoveRequest, Changed]{
		Role: credentials.Client, Effect: Changes, Confined: true,
		Uses:  func(r *RemoveRequest) []Use { return []Use{naming(r.Parent, r.Name)} },
		Shows: func(r *RemoveRequest, reply *Changed) []Sight { return reply.sights(Name{r.Parent, r.Name}) },
	})
	Rename = declare("NameNode.Rename", Spec[RenameRequest, Changed]{
		Role: credentials.Client, Effect: Changes, Confined: true, Grows: always[RenameRequest],
		Uses: func(r *RenameRequest) []Use { return []Use{naming(r.Parent, r.Name), naming(r.NewParent, r.NewName)} },
		Shows: func(r *RenameRequest, reply *Changed) []Sight {
			return reply.sights(Name{r.Parent, r.Name}, Name{r.NewParent, r.NewName})
		},
	})
	SetAttr = declare("NameNode.SetAttr", Spec[SetAttrRequest, Changed]{
		Role: credentials.Client, Effect: Changes, Confined: true,
		Uses:  func(r *SetAttrRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Write, Changes: true}} },
		Shows: func(_ *SetAttrRequest, reply *Changed) []Sight { return reply.sights() },
	})
	SetXattr = declare("NameNode.SetXattr", Spec[SetXattrRequest, Changed]{
		Role: credentials.Client, Effect: Changes, Confined: true,
		Uses:  func(r *SetXattrRequest) []Use { return []Use{{Inode: r.Inode, Changes: true}} },
		Grows: func(r *SetXattrRequest) bool { return !r.Remove },
		Shows: func(_ *SetXattrRequest, reply *Changed) []Sight { return reply.sights() },
	})
	Allocate = declare("NameNode.Allocate", Spec[AllocateRequest, Block]{
		Role: credentials.Client, Effect: Tends, Confined: true,
		Items: func(r *AllocateRequest) int { return len(r.Avoid) },
	})
	// Batch holds each of its steps to that step's own descriptor.
	Batch = declare("NameNode.Batch", Spec[BatchRequest, BatchReply]{
		Role: credentials.Client, Effect: Tends, Confined: true, Level: LevelHolds,
		Session: func(r *BatchRequest) uint64 { return r.Session },
		Items:   func(r *BatchRequest) int { return len(r.Steps) },
	})
	// Commit needs no permission: Acquire checked that, and a refusal would lose accepted writes.
	Commit = declare("NameNode.Commit", Spec[CommitRequest, Changed]{
		Role: credentials.Client, Effect: Tends, Confined: true,
		Uses:  func(r *CommitRequest) []Use { return []Use{{Inode: r.Inode, Changes: true}} },
		Items: func(r *CommitRequest) int { return max(len(r.Extents), len(r.Ends)) },
		Grows: func(r *CommitRequest) bool { return !r.SameBytes && slices.ContainsFunc(r.Extents, (*Extent).hasBytes) },
		Shows: func(_ *CommitRequest, reply *Changed) []Sight { return reply.sights() },
	})
	Clone = declare("NameNode.Clone", Spec[CloneRequest, CloneReply]{
		Role: credentials.Client, Effect: Changes, Confined: true, Grows: always[CloneRequest],
		Uses: func(r *CloneRequest) []Use {
			return []Use{{Inode: r.Inode, Changes: true, Fills: true}, {Inode: r.Source, Needs: access.Read}}
		},
		Shows: func(_ *CloneRequest, reply *CloneReply) []Sight { return []Sight{{Attr: reply.GetAttr()}} },
	})
)

// naming is the use of a directory in which a name is made, replaced or removed.
func naming(dir uint64, unlinks []byte) Use {
	return Use{Inode: dir, Needs: access.Write | access.Search, Changes: true, Unlinks: unlinks}
}

func (c *Changed) sights(names ...Name) []Sight {
	sights := []Sight{{Attr: c.GetAttr(), Names: names}}
	for _, other := range c.GetOthers() {
		sights = append(sights, Sight{Attr: other})
	}
	return sights
}

func listing(r *ReadDirRequest, reply *ReadDirReply) []Sight {
	sights := append(make([]Sight, 0, 1+len(reply.GetEntries())), Sight{Attr: reply.GetDir(), Listed: true})
	for _, e := range reply.GetEntries() {
		sights = append(sights, Sight{Attr: e.Attr, Names: []Name{{r.Inode, e.Name}}})
	}
	return sights
}

// Calls about sessions, leases and locks. Those without a Call may safely run twice.
var (
	OpenSession = declare("NameNode.OpenSession", Spec[SessionInfo, OpenSessionReply]{Role: credentials.ReadOnly, Effect: Tends, Confined: true})
	Renew       = declare("NameNode.Renew", Spec[RenewRequest, RenewReply]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true, Waits: true,
		Session: func(r *RenewRequest) uint64 { return r.Session },
		Items:   func(r *RenewRequest) int { return len(r.Usage) },
	})
	// Poll writes a record only when a session starts or stops using its cache.
	Poll = declare("NameNode.Poll", Spec[PollRequest, PollReply]{
		Role: credentials.ReadOnly, Effect: Tends, Confined: true, Waits: true, Level: LevelHolds,
		Session: func(r *PollRequest) uint64 { return r.Session },
		Items:   func(r *PollRequest) int { return max(len(r.Undropped), len(r.Unsettled)) },
	})
	// CloseSession releases all that the session has. Sent again it gets errs.Expired.
	CloseSession = declare("NameNode.CloseSession", Spec[SessionRequest, Empty]{Role: credentials.ReadOnly, Effect: Tends, Confined: true})
	Claim        = declare("NameNode.Claim", Spec[ClaimRequest, Empty]{
		Role: credentials.ReadOnly, Effect: Tends, Confined: true,
		Items: func(r *ClaimRequest) int { return len(r.Claim) + len(r.Unclaim) },
	})
	Acquire = declare("NameNode.Acquire", Spec[AcquireRequest, Changed]{
		Role: credentials.Client, Effect: Changes, Confined: true,
		Uses:  func(r *AcquireRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Write, Fills: true}} },
		Shows: func(_ *AcquireRequest, reply *Changed) []Sight { return reply.sights() },
	})
	AwaitLease = declare("NameNode.AwaitLease", Spec[AwaitLeaseRequest, Awaited]{
		Role: credentials.Client, Effect: Reads, Confined: true, Waits: true,
		Session: func(r *AwaitLeaseRequest) uint64 { return r.Session },
		Uses:    func(r *AwaitLeaseRequest) []Use { return []Use{{Inode: r.Inode, Needs: access.Write}} },
	})
	Release = declare("NameNode.Release", Spec[ReleaseRequest, Empty]{
		Role: credentials.ReadOnly, Effect: Tends, Confined: true,
		Items: func(r *ReleaseRequest) int { return len(r.Leases) + len(r.Seal) },
	})
	// SetLock refuses a write lock to a read-only certificate. A lock can be dropped even if its file has left the caller's volumes.
	SetLock = declare("NameNode.SetLock", Spec[SetLockRequest, Changed]{
		Role: credentials.ReadOnly, Effect: Tends, Confined: true,
		Uses:  func(r *SetLockRequest) []Use { return []Use{{Inode: r.Inode, LetsGo: r.Lock.GetType() == Lock_NONE}} },
		Shows: func(_ *SetLockRequest, reply *Changed) []Sight { return reply.sights() },
	})
	GetLock = declare("NameNode.GetLock", Spec[LockQuery, Lock]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true,
		Session: func(r *LockQuery) uint64 { return r.Lock.GetSession() },
		Uses:    func(r *LockQuery) []Use { return []Use{{Inode: r.Inode}} },
	})
	AwaitLock = declare("NameNode.AwaitLock", Spec[LockQuery, Awaited]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true, Waits: true,
		Session: func(r *LockQuery) uint64 { return r.Lock.GetSession() },
		Uses:    func(r *LockQuery) []Use { return []Use{{Inode: r.Inode}} },
	})
	LostLocks = declare("NameNode.LostLocks", Spec[LostLocksRequest, LostLocksReply]{
		Role: credentials.ReadOnly, Effect: Reads, Confined: true,
		Session: func(r *LostLocksRequest) uint64 { return r.Session },
	})
)

// Calls for operators, all safe to run twice.
var (
	// ListSessions takes up to half a second, waiting for sessions to answer.
	ListSessions = declare("NameNode.ListSessions", Spec[Empty, Sessions]{Role: credentials.ReadOnly, Effect: Reads, Confined: true, Waits: true})
	Report       = declare("NameNode.Report", Spec[Empty, ClusterReport]{Role: credentials.ReadOnly, Effect: Reads, Confined: true})
	Evict        = declare("Admin.Evict", Spec[EvictRequest, Empty]{Role: credentials.Admin, Effect: Tends})
	OpenFiles    = declare("Admin.OpenFiles", Spec[InodeRequest, OpenFilesReply]{
		Role: credentials.Admin, Effect: Reads,
		Uses: func(r *InodeRequest) []Use { return []Use{{Inode: r.Inode}} },
	})
	// RecoverLease recalls a file's lease, and takes it by force after half a second.
	RecoverLease = declare("Admin.RecoverLease", Spec[InodeRequest, Attr]{
		Role: credentials.Admin, Effect: Tends,
		Uses: func(r *InodeRequest) []Use { return []Use{{Inode: r.Inode}} },
	})
	SetSafeMode = declare("Admin.SetSafeMode", Spec[SafeModeRequest, Empty]{Role: credentials.Admin, Effect: Tends})
	Drain       = declare("Admin.Drain", Spec[DrainRequest, Empty]{Role: credentials.Admin, Effect: Tends})
	Rebalance   = declare("Admin.Rebalance", Spec[Empty, Rebalanced]{Role: credentials.Admin, Effect: Changes})
	SetPolicy   = declare("Admin.SetPolicy", Spec[SetPolicyRequest, Attr]{
		Role: credentials.Admin, Effect: Changes,
		Uses: func(r *SetPolicyRequest) []Use { return []Use{{Inode: r.Inode, Changes: true}} },
	})
	Fsck       = declare("Admin.Fsck", Spec[FsckRequest, FsckReply]{Role: credentials.Admin, Effect: Reads})
	References = declare("Admin.References", Spec[ReferencesRequest, ReferencesReply]{Role: credentials.Admin, Effect: Reads})
	TakeHold   = declare("Admin.TakeHold", Spec[TakeHoldRequest, Hold]{Role: credentials.Admin, Effect: Tends, Level: LevelHolds})
	SettleHold = declare("Admin.SettleHold", Spec[HoldRequest, Hold]{Role: credentials.Admin, Effect: Tends})
	DropHold   = declare("Admin.DropHold", Spec[HoldRequest, Empty]{Role: credentials.Admin, Effect: Tends})
	// GetToken gives a new token to read a block, for work that outlasts one.
	GetToken = declare("Admin.GetToken", Spec[TokenRequest, Token]{Role: credentials.Admin, Effect: Reads})
)

// Calls for the compactor.
var (
	GetWork = declare("Admin.GetWork", Spec[WorkRequest, WorkReply]{Role: credentials.Node, Effect: Reads})
	// AwaitWanted is held until there is something to copy, for up to a minute.
	AwaitWanted = declare("Admin.AwaitWanted", Spec[WantedRequest, WantedReply]{
		Role: credentials.Node, Effect: Reads,
		Items: func(r *WantedRequest) int { return len(r.Tried) },
	})
	Shorten = declare("Admin.Shorten", Spec[ShortenRequest, ShortenReply]{Role: credentials.Node, Effect: Changes})
	Swap    = declare("NameNode.Swap", Spec[SwapRequest, SwapReply]{
		Role: credentials.Node, Effect: Changes,
		Items: func(r *SwapRequest) int { return max(len(r.Moves)+len(r.Rewritten), len(r.Ends)) },
	})
)
