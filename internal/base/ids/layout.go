package ids

import (
	"fmt"
	"strings"
)

const (
	// MaxBlockLength bounds the user bytes in a block.
	MaxBlockLength = 128 << 20
	// ChunkSize is the run of shard bytes that one checksum covers.
	ChunkSize = 4 << 10
	// codedCellSize is small so that files of a few hundred KiB fill a stripe.
	codedCellSize = 64 << 10
)

// Layout says how a block is spread: Data columns, and Parity more that each
// cover one loss. Replication is Data == 1.
//
// Stripe s holds block bytes [s*StripeSize, (s+1)*StripeSize); its c-th cell
// lies in column c at shard offset s*CellSize.
type Layout struct {
	Data, Parity int
}

// Policies are the layouts that a directory can ask for.
var Policies = []Layout{{3, 2}, {6, 3}, {10, 4}, {2, 1}, {1, 2}}

// ParsePolicy reads a policy's name as PolicyName or String gives it, in any case
// and with or without the cell size that HDFS appends.
func ParsePolicy(name string) (Layout, error) {
	plain := strings.TrimSuffix(strings.ToUpper(name), "-1024K")
	names := make([]string, len(Policies))
	for i, l := range Policies {
		names[i] = l.PolicyName()
		if strings.EqualFold(plain, names[i]) || strings.EqualFold(plain, l.String()) {
			return l, nil
		}
	}
	// Blocks have these names too. As policies they would keep data narrow for ever.
	for _, l := range Policies {
		for nodes := 1; nodes < l.Shards(); nodes++ {
			if narrow := l.Narrowed(nodes); strings.EqualFold(plain, narrow.String()) {
				return Layout{}, fmt.Errorf("%s is what %s is written as on %d of its %d DataNodes: use %[2]s, which widens when there are more", narrow, l, nodes, l.Shards())
			}
		}
	}
	return Layout{}, fmt.Errorf("unknown layout %q: use one of %s", name, strings.Join(names, ", "))
}

// PolicyName is the name that ParsePolicy reads.
func (l Layout) PolicyName() string {
	if l.Replicated() {
		return "replication"
	}
	return l.String()
}

func (l Layout) String() string {
	if l.Replicated() {
		return fmt.Sprintf("replicated-%d", l.Shards())
	}
	return fmt.Sprintf("RS-%d-%d", l.Data, l.Parity)
}

// Valid reports whether a block can have this layout.
func (l Layout) Valid() bool {
	return l.Data >= 1 && l.Data <= 10 && l.Parity >= 0 && l.Parity <= 4
}

// Replicated reports whether every shard is a whole copy.
func (l Layout) Replicated() bool { return l.Data == 1 }

// Shards is the number of DataNodes that a block needs.
func (l Layout) Shards() int { return l.Data + l.Parity }

// CellSize is what one stripe puts in each shard.
func (l Layout) CellSize() int64 {
	if l.Replicated() {
		return ChunkSize
	}
	return codedCellSize
}

// StripeSize is the unit by which a block grows.
func (l Layout) StripeSize() int64 { return l.CellSize() * int64(l.Data) }

// Capacity is the most that a block holds, in whole stripes.
func (l Layout) Capacity() int64 { return MaxBlockLength / l.StripeSize() * l.StripeSize() }

// ShardLength is the length of each shard of a block of whole stripes.
func (l Layout) ShardLength(blockLength int64) int64 { return blockLength / int64(l.Data) }

// Narrowed is the nearest layout that fits on so many nodes. It gives up data
// columns before it gives up any tolerance of loss.
func (l Layout) Narrowed(nodes int) Layout {
	if nodes > l.Parity {
		return Layout{min(l.Data, nodes-l.Parity), l.Parity}
	}
	return Layout{1, max(nodes-1, 0)}
}
