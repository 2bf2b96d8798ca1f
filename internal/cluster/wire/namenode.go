package wire

import (
	"time"

	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// The filesystem's limits.
const (
	MaxName       = 255
	MaxTarget     = 4095
	MaxLinks      = 65000
	MaxFileSize   = 1<<63 - 1
	MaxXattrValue = 64 << 10
	// MaxXattrBytes bounds all the names and values on one inode.
	MaxXattrBytes = 256 << 10
	// MaxLocks bounds the locked ranges on one file.
	MaxLocks = 4096
	// InlineLimit is the size up to which a whole file lives in the NameNode.
	InlineLimit = 8 << 10
	// MaxInline bounds the inline bytes of one commit, and of one extent.
	MaxInline = 16 << 10
	// MaxBatch bounds the items in one request or page.
	MaxBatch = 1024
)

// Calls that change nothing, or may safely run twice.
const (
	OpenSession rpc.Method[SessionInfo, OpenSessionReply]    = "NameNode.OpenSession"
	Renew       rpc.Method[RenewRequest, RenewReply]         = "NameNode.Renew"
	Lookup      rpc.Method[LookupRequest, Attr]              = "NameNode.Lookup"
	GetAttr     rpc.Method[InodeRequest, Attr]               = "NameNode.GetAttr"
	ReadDir     rpc.Method[ReadDirRequest, ReadDirReply]     = "NameNode.ReadDir"
	GetXattrs   rpc.Method[InodeRequest, Xattrs]             = "NameNode.GetXattrs"
	GetExtents  rpc.Method[ExtentsRequest, ExtentsReply]     = "NameNode.GetExtents"
	GetSpace    rpc.Method[Empty, Space]                     = "NameNode.GetSpace"
	GetLock     rpc.Method[LockQuery, Lock]                  = "NameNode.GetLock"
	LostLocks   rpc.Method[LostLocksRequest, LostLocksReply] = "NameNode.LostLocks"
	AwaitLock   rpc.Method[LockQuery, Awaited]               = "NameNode.AwaitLock"
	AwaitLease  rpc.Method[AwaitLeaseRequest, Awaited]       = "NameNode.AwaitLease"
)

// Mutations, which carry a Call.
const (
	// CloseSession releases all that the session has. Sent again it gets errs.Expired.
	CloseSession rpc.Method[SessionRequest, Empty]    = "NameNode.CloseSession"
	Claim        rpc.Method[ClaimRequest, Empty]      = "NameNode.Claim"
	Create       rpc.Method[CreateRequest, Changed]   = "NameNode.Create"
	Link         rpc.Method[LinkRequest, Changed]     = "NameNode.Link"
	Remove       rpc.Method[RemoveRequest, Changed]   = "NameNode.Remove"
	Rename       rpc.Method[RenameRequest, Changed]   = "NameNode.Rename"
	SetAttr      rpc.Method[SetAttrRequest, Changed]  = "NameNode.SetAttr"
	SetXattr     rpc.Method[SetXattrRequest, Changed] = "NameNode.SetXattr"
	Acquire      rpc.Method[AcquireRequest, Changed]  = "NameNode.Acquire"
	Release      rpc.Method[ReleaseRequest, Empty]    = "NameNode.Release"
	Allocate     rpc.Method[AllocateRequest, Block]   = "NameNode.Allocate"
	Commit       rpc.Method[CommitRequest, Changed]   = "NameNode.Commit"
	Clone        rpc.Method[CloneRequest, CloneReply] = "NameNode.Clone"
	SetLock      rpc.Method[SetLockRequest, Changed]  = "NameNode.SetLock"
	Swap         rpc.Method[SwapRequest, SwapReply]   = "NameNode.Swap"
)

// Calls for operators and the compactor, all safe to run twice.
const (
	// ListSessions takes up to half a second, waiting for sessions to answer.
	ListSessions rpc.Method[Empty, Sessions]              = "NameNode.ListSessions"
	Evict        rpc.Method[EvictRequest, Empty]          = "Admin.Evict"
	OpenFiles    rpc.Method[InodeRequest, OpenFilesReply] = "Admin.OpenFiles"
	// RecoverLease recalls a file's lease, and takes it by force after half a second.
	RecoverLease rpc.Method[InodeRequest, Attr]                 = "Admin.RecoverLease"
	Report       rpc.Method[Empty, ClusterReport]               = "NameNode.Report"
	SetSafeMode  rpc.Method[SafeModeRequest, Empty]             = "Admin.SetSafeMode"
	Drain        rpc.Method[DrainRequest, Empty]                = "Admin.Drain"
	Rebalance    rpc.Method[Empty, Rebalanced]                  = "Admin.Rebalance"
	SetPolicy    rpc.Method[SetPolicyRequest, Attr]             = "Admin.SetPolicy"
	Fsck         rpc.Method[FsckRequest, FsckReply]             = "Admin.Fsck"
	GetWork      rpc.Method[WorkRequest, WorkReply]             = "Admin.GetWork"
	References   rpc.Method[ReferencesRequest, ReferencesReply] = "Admin.References"
	TakeHold     rpc.Method[TakeHoldRequest, Hold]              = "Admin.TakeHold"
	SettleHold   rpc.Method[HoldRequest, Hold]                  = "Admin.SettleHold"
	DropHold     rpc.Method[HoldRequest, Empty]                 = "Admin.DropHold"
	// ListShards is answered by DataNodes.
	ListShards rpc.Method[ShardsRequest, ShardsReply]   = "DataNode.ListShards"
	Shorten    rpc.Method[ShortenRequest, ShortenReply] = "Admin.Shorten"
	// GetToken gives a new token to read a block, for work that outlasts one.
	GetToken rpc.Method[TokenRequest, Token] = "Admin.GetToken"
	// Audit and ReadImage are answered by standbys too.
	Audit     rpc.Method[Empty, AuditReply]       = "Admin.Audit"
	ReadImage rpc.Method[ImageRequest, ImagePage] = "Admin.ReadImage"
)

// NewTime is the wire form of t.
func NewTime(t time.Time) *Time { return &Time{Seconds: t.Unix(), Nanos: uint32(t.Nanosecond())} }

// Value is the time that t describes; the start of 1970 for nil.
func (t *Time) Value() time.Time { return time.Unix(t.GetSeconds(), int64(t.GetNanos())) }

// End is the file offset after the extent's last byte.
func (e *Extent) End() int64 { return e.Offset + e.Length }

// Hole reports whether the extent has no bytes.
func (e *Extent) Hole() bool { return e.Block == 0 && len(e.Inline) == 0 }

// Staged reports whether the extent is inline beyond what a small file keeps so.
func (e *Extent) Staged() bool { return len(e.Inline) > 0 && e.End() > InlineLimit }

// Slice returns the part of the extent within the file range [from, to), which
// must overlap it.
func (e *Extent) Slice(from, to int64) *Extent {
	from, to = max(from, e.Offset), min(to, e.End())
	part := &Extent{Offset: from, Length: to - from, Block: e.Block}
	if e.Block != 0 {
		part.BlockOffset = e.BlockOffset + from - e.Offset
	} else if len(e.Inline) > 0 {
		part.Inline = e.Inline[from-e.Offset : to-e.Offset]
	}
	return part
}
