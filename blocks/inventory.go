package blocks

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/blocks/internal/store"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// listTimeout is how long a DataNode has for each page of its shards.
const listTimeout = 5 * time.Second

// Inventory is what the DataNodes hold, as found without a NameNode.
type Inventory struct {
	// Unasked lists the DataNodes that neither answered nor have their directories on this machine.
	Unasked []string
	// lengths has the longest shard of each column of each block.
	lengths map[ids.Block][]int64
}

// TakeInventory asks every DataNode for its shards, or reads its directories if it is stopped.
func TakeInventory(ctx context.Context, env daemon.Env) *Inventory {
	inventory := &Inventory{lengths: map[ids.Block][]int64{}}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, node := range env.Config.DataNodes {
		asking.Go(func() {
			shards, err := askForShards(ctx, env, node)
			if err != nil {
				shards, err = store.ListStopped(env, node)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				inventory.Unasked = append(inventory.Unasked, string(node.Name))
			}
			for _, s := range shards {
				inventory.add(s)
			}
		})
	}
	asking.Wait()
	slices.Sort(inventory.Unasked)
	return inventory
}

func askForShards(ctx context.Context, env daemon.Env, node config.DataNode) (shards []*wire.Shard, err error) {
	conn := env.Endpoint().Client(node.Address)
	defer conn.Close()
	for request := new(wire.ShardsRequest); ; {
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
		page, err := wire.ListShards.Call(ctx, conn, request)
		cancel()
		if err != nil {
			return nil, err
		}
		if shards = append(shards, page.Shards...); !page.More {
			return shards, nil
		}
		request.After = shards[len(shards)-1].Block
	}
}

// maxColumns is more than any layout has.
const maxColumns = 32

func (i *Inventory) add(s *wire.Shard) {
	if s.Column >= maxColumns {
		return
	}
	lengths := i.lengths[ids.Block(s.Block)]
	for len(lengths) <= int(s.Column) {
		lengths = append(lengths, 0)
	}
	lengths[s.Column] = max(lengths[s.Column], s.Length)
	i.lengths[ids.Block(s.Block)] = lengths
}

// Readable is how many of a block's first bytes can be read or decoded from the shards found.
func (i *Inventory) Readable(block ids.Block, layout ids.Layout) int64 {
	lengths := slices.Sorted(slices.Values(i.lengths[block]))
	if len(lengths) < layout.Data {
		return 0
	}
	return lengths[len(lengths)-layout.Data] * int64(layout.Data)
}
