package wire

import (
	"time"

	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

const (
	// MaxTopRows bounds each table of a TopReply.
	MaxTopRows = 100
	// MaxMaintenance bounds how long rebuilding can be held off at a time.
	MaxMaintenance = 7 * 24 * time.Hour
	// FullBelow is the free space under which a DataNode gets no new shard.
	FullBelow = 4 << 20
	// MaxUsage bounds the pairs of user and file in one renewal.
	MaxUsage = 256
)

// The values of Wait.Kind.
const (
	WaitLease     = "lease"
	WaitDirectory = "directory"
	WaitLock      = "lock"
	WaitFlock     = "flock"
)

// LatencyBounds are the upper ends of the buckets of a Latency: 16 µs, doubled up to 17 s.
var LatencyBounds = func() (bounds [21]time.Duration) {
	for i := range bounds {
		bounds[i] = 16 * time.Microsecond << i
	}
	return bounds
}()

// Calls that show who does what.
var (
	Top        = declare("Admin.Top", Spec[TopRequest, TopReply]{Role: credentials.Admin, Effect: Reads})
	ReadEvents = declare("Admin.ReadEvents", Spec[EventsRequest, EventsReply]{Role: credentials.Admin, Effect: Reads})
)

// Calls about stopping nodes. They need no feature level: a NameNode that does not
// know of maintenance only rebuilds sooner.
var (
	GetMaintenance = declare("NameNode.GetMaintenance", Spec[Empty, Absences]{Role: credentials.ReadOnly, Effect: Reads, Confined: true})
	SetMaintenance = declare("Admin.SetMaintenance", Spec[MaintenanceRequest, Empty]{
		Role: credentials.Admin, Effect: Tends,
		Items: func(r *MaintenanceRequest) int { return len(r.Nodes) },
	})
	Spare = declare("Admin.Spare", Spec[SpareRequest, SpareReply]{
		Role: credentials.Admin, Effect: Reads,
		Items: func(r *SpareRequest) int { return len(r.Nodes) },
	})
)

// Calls by which gateways share the tokens that have been cancelled.
var (
	CancelToken = declare("NameNode.CancelToken", Spec[TokenDigest, Empty]{Role: credentials.Client, Effect: Tends, Level: LevelHolds})
	CheckToken  = declare("NameNode.CheckToken", Spec[TokenDigest, TokenState]{Role: credentials.ReadOnly, Effect: Reads})
)
