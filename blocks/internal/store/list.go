package store

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// listPage keeps a reply to about 2 MiB.
const listPage = 64 << 10

// List returns a page of the shards whose blocks follow one.
func (s *Store) List(after ids.Block) *wire.ShardsReply {
	var found []Info
	s.mu.Lock()
	for block, sh := range s.shards {
		if block > after {
			found = append(found, sh.info)
		}
	}
	s.mu.Unlock()
	slices.SortFunc(found, func(a, b Info) int { return cmp.Compare(a.Block, b.Block) })
	reply := &wire.ShardsReply{More: len(found) > listPage}
	for _, info := range found[:min(len(found), listPage)] {
		reply.Shards = append(reply.Shards, info.report())
	}
	return reply
}

// ListStopped returns the shards of a DataNode whose directories are on this machine,
// without changing them. An open shard counts as being as long as any.
func ListStopped(env daemon.Env, node config.DataNode) (shards []*wire.Shard, err error) {
	for _, dir := range node.Dirs {
		var owner disk.Identity
		content, err := disk.ReadFile(env.Disk, filepath.Join(dir, disk.IdentityFile))
		if err != nil {
			return nil, err
		}
		if json.Unmarshal(content, &owner) != nil || owner.Cluster != env.Config.Cluster || owner.Node != node.Name {
			return nil, os.ErrNotExist // hosts often use the same paths
		}
		names, err := env.Disk.List(filepath.Join(dir, shardsDir))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if info, ok := parseName(name); ok {
				if info.State == wire.Shard_OPEN {
					info.Chunks = chunk.MaxShard
				}
				shards = append(shards, info.report())
			}
		}
	}
	return shards, nil
}
