// Package wire holds the messages and methods that cross between top-level
// packages. The .proto files beside it are the specification.
//
// Field numbers and method names never change meaning. `make generate` rewrites
// the .pb.go files.
package wire

import (
	"strings"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// FeatureLevel is the highest that this release supports. The cluster's own level is
// journaled, and rises once every NameNode supports the next. Nothing that a level
// brings is stored before then, so that any NameNode can take over during an upgrade.
const FeatureLevel = LevelHolds

// LevelHolds brings holds, callbacks, exclusive directories, the list of lost locks, and pages of locks.
const LevelHolds = 2

// Calls between daemons.
var (
	// Status is answered by every daemon, without waiting for a disk or a peer.
	Status = rpc.Method[Empty, NodeStatus]{Name: "Node.Status", Role: credentials.ReadOnly, Confined: true}
	// NoteExit has a daemon repeat, in its Status, why another has ended.
	NoteExit = rpc.Method[Exit, Empty]{Name: "Node.NoteExit", Role: credentials.Node}
	// Watch is answered by every NameNode, without waiting for a disk or a peer.
	Watch = rpc.Method[WatchRequest, NameNodeState]{Name: "NameNode.Watch", Role: credentials.ReadOnly, Confined: true}
	// Transition returns once the NameNode serves, or has stopped serving. A
	// promotion goes on even if its caller leaves, until a demotion.
	Transition = rpc.Method[TransitionRequest, NameNodeState]{Name: "NameNode.Transition", Role: credentials.Admin}
	// AwaitSilence returns once a majority of JournalNodes, which heard the leader
	// under that election, has stopped hearing it. Each call finds that out afresh.
	AwaitSilence = rpc.Method[SilenceRequest, Silence]{Name: "NameNode.AwaitSilence", Role: credentials.Node}
	// Retire makes a NameNode exit, or is refused as busy if it leads.
	Retire = rpc.Method[Empty, Empty]{Name: "NameNode.Retire", Role: credentials.Node}
	// GetOffer is answered by every host of backups, without waiting for a disk or a peer.
	GetOffer = rpc.Method[Empty, Offer]{Name: "Host.GetOffer", Role: credentials.ReadOnly, Confined: true}
	// HostBackup returns once the backup stands by. Its start goes on even if the caller leaves.
	HostBackup = rpc.Method[BackupRequest, Backup]{Name: "Host.HostBackup", Role: credentials.Node}
	// Audit and ReadImage are answered by standbys too.
	Audit     = rpc.Method[Empty, AuditReply]{Name: "Admin.Audit", Role: credentials.Admin}
	ReadImage = rpc.Method[ImageRequest, ImagePage]{Name: "Admin.ReadImage", Role: credentials.Admin}
	// ListShards is answered by DataNodes.
	ListShards = rpc.Method[ShardsRequest, ShardsReply]{Name: "DataNode.ListShards", Role: credentials.Admin}
	// Heartbeat is answered by every NameNode, at once.
	Heartbeat = rpc.Method[HeartbeatRequest, HeartbeatReply]{Name: "NameNode.Heartbeat", Role: credentials.Node}
)

// The values of NodeStatus.State that scripts rely on.
const (
	StateActive  = "active"
	StateStandby = "standby"
	StateUp      = "up"
	StateDown    = "down"
)

// The values of Backup.State.
const (
	BackupStarting = "starting"
	BackupRunning  = "running"
	// BackupStopped means that only its directory is left.
	BackupStopped = "stopped"
)

// The values of DataNodeReport.State.
const (
	DataNodeLive   = "live"
	DataNodeSilent = "silent"
	DataNodeDead   = "dead"
)

// maxText bounds a message for people that one daemon passes to another.
const maxText = 1024

// Text fits such a message for a string field, which must be UTF-8 though a path need not be.
func Text(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxText)], "?") }

// NewLayout is the wire form of l.
func NewLayout(l ids.Layout) *Layout { return &Layout{Data: uint32(l.Data), Parity: uint32(l.Parity)} }

// Value is the layout that l describes; zero for nil.
func (l *Layout) Value() ids.Layout {
	return ids.Layout{Data: int(l.GetData()), Parity: int(l.GetParity())}
}
