package store

import (
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Feed is what one NameNode has yet to be told: at first every shard, then the
// changes. It holds one entry for each block.
type Feed struct {
	store   *Store
	wake    func()
	pending map[ids.Block]Info
	epoch   ids.Epoch
}

// Subscribe returns a feed that calls wake, which must not block, when it may
// have news. Close it.
func (s *Store) Subscribe(wake func()) *Feed {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &Feed{store: s, wake: wake, pending: make(map[ids.Block]Info, len(s.shards)), epoch: s.durable}
	for block, sh := range s.shards {
		f.pending[block] = sh.info
	}
	s.feeds[f] = true
	return f
}

// Close ends the feed.
func (f *Feed) Close() {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	delete(f.store.feeds, f)
}

// Take returns up to limit shards and whether that was all. No order of an epoch
// lower than the one returned has an effect that is still untold.
func (f *Feed) Take(limit int) (shards []*wire.Shard, drained bool, epoch ids.Epoch) {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	for block, info := range f.pending {
		if len(shards) == limit {
			return shards, false, f.epoch
		}
		shards = append(shards, info.report())
		delete(f.pending, block)
	}
	f.pending, f.epoch = nil, f.store.durable // a map never shrinks
	return shards, true, f.epoch
}

func (s *Store) publishLocked(info Info) {
	for f := range s.feeds {
		if f.pending == nil {
			f.pending = map[ids.Block]Info{}
		}
		f.pending[info.Block] = info
		f.wake()
	}
}
