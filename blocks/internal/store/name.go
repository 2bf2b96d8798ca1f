package store

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Info is all that is known of a shard besides its frames. It is the file's name,
// so that one rename changes it and a listing loads it:
//
//	b<block>-<c|r><column>-i<instance>-g<generation>-n<chunks>.<open|sealed|bad>
//
// r marks a replica. An open shard's name has n0, as its length is its file's.
type Info struct {
	Block      ids.Block
	Column     ids.Column
	Replica    bool
	Instance   ids.Instance
	Generation ids.Generation
	Chunks     int
	State      wire.Shard_State
}

// unfinished ends the name of a rebuild in progress.
const unfinished = ".partial"

func (i Info) key() chunk.Key { return chunk.KeyOf(i.Block, i.Column, i.Replica) }

func (i Info) name() string {
	kind := 'c'
	if i.Replica {
		kind = 'r'
	}
	if i.State == wire.Shard_OPEN {
		i.Chunks = 0
	}
	return fmt.Sprintf("b%d-%c%d-i%d-g%d-n%d.%s", i.Block, kind, i.Column, i.Instance, i.Generation, i.Chunks, strings.ToLower(i.State.String()))
}

func parseName(name string) (info Info, ok bool) {
	stem, state, _ := strings.Cut(name, ".")
	fields := strings.Split(stem, "-")
	var n [5]uint64
	if len(fields) != len(n) {
		return Info{}, false
	}
	for i, f := range fields {
		// Anything odd fails the comparison below.
		n[i], _ = strconv.ParseUint(f[min(1, len(f)):], 10, 64)
	}
	info = Info{
		Block:      ids.Block(n[0]),
		Column:     ids.Column(n[1]),
		Replica:    strings.HasPrefix(fields[1], "r"),
		Instance:   ids.Instance(n[2]),
		Generation: ids.Generation(n[3]),
		Chunks:     int(min(n[4], chunk.MaxShard)),
		State:      wire.Shard_State(wire.Shard_State_value[strings.ToUpper(state)]),
	}
	return info, info.Block != 0 && info.State != wire.Shard_GONE && info.name() == name
}

// outranks decides between two shards of one block, which a crash during a
// rebuild or the return of a disk can leave.
func (i Info) outranks(other Info) bool {
	rank := func(i Info) int {
		switch {
		case i.Chunks == 0:
			return 0
		case i.State == wire.Shard_BAD:
			return 1
		case i.State == wire.Shard_OPEN:
			return 2
		}
		return 3
	}
	return rank(i) > rank(other) || rank(i) == rank(other) && i.Instance > other.Instance
}

func (i Info) report() *wire.Shard {
	return &wire.Shard{
		Block:      uint64(i.Block),
		Column:     uint32(i.Column),
		Instance:   uint64(i.Instance),
		Generation: uint64(i.Generation),
		Length:     int64(i.Chunks) * chunk.Size,
		State:      i.State,
	}
}

func fileSize(chunks int) int64 { return int64(chunks) * chunk.FrameSize }
