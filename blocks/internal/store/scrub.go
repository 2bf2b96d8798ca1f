package store

import (
	"cmp"
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
)

const (
	scrubFile = "scrub.json"
	// sweepEvery is how often the scrubber looks for missing files and saves its place.
	sweepEvery = time.Minute
)

// Throttle holds background work to a rate.
type Throttle struct{ limiter *rate.Limiter }

// NewThrottle allows so many shard bytes a second; zero means any number.
func NewThrottle(bytesPerSecond int64) *Throttle {
	return &Throttle{rate.NewLimiter(inChunks(bytesPerSecond), chunk.MaxRun)}
}

// Set changes the rate.
func (t *Throttle) Set(bytesPerSecond int64) { t.limiter.SetLimit(inChunks(bytesPerSecond)) }

func inChunks(bytesPerSecond int64) rate.Limit {
	if bytesPerSecond > 0 {
		return rate.Limit(bytesPerSecond) / chunk.Size
	}
	return rate.Inf
}

// Wait pays for up to chunk.MaxRun chunks.
func (t *Throttle) Wait(ctx context.Context, chunks int) error { return t.limiter.WaitN(ctx, chunks) }

// pass is a disk's place in its round of scrubbing. It outlasts restarts, so that
// a node which restarts often still reaches its last shards.
type pass struct {
	Started time.Time `json:"started"`
	// Next is the lowest block still to check; zero when the pass is over.
	Next ids.Block `json:"next"`
}

func (s *Store) scrub(ctx context.Context, slot int, limit *Throttle) {
	path := filepath.Join(s.node.Dirs[slot], scrubFile)
	var p, saved pass
	// With no usable record, a pass starts now and finds a new disk empty.
	if content, err := disk.ReadFile(s.fs, path); err != nil || json.Unmarshal(content, &p) != nil || p.Started.After(time.Now()) {
		p = pass{}
	}
	for saved = p; ctx.Err() == nil; {
		every := s.env.Config.Current().Storage.ScrubEvery.Duration
		if p.Next == 0 && time.Since(p.Started) >= every {
			p = pass{time.Now(), 1}
		}
		v := s.working(slot)
		if v != nil {
			shards := s.sweep(v)
			if p.Next != 0 {
				p.Next = s.scrubFrom(ctx, shards, p.Next, limit)
			}
			if content, err := json.Marshal(p); p != saved && err == nil && disk.ReplaceFile(s.fs, path, content) == nil {
				saved = p // a failure only repeats some work
			}
		}
		if v == nil {
			pace.Sleep(ctx, retryEvery)
		} else if p.Next == 0 {
			pace.Sleep(ctx, min(sweepEvery, every-time.Since(p.Started)))
		}
	}
}

// sweep drops the shards of a disk whose files are gone, and returns the rest.
func (s *Store) sweep(v *volume) []view {
	var shards []view
	s.mu.Lock()
	for _, sh := range s.shards {
		if sh.volume == v {
			shards = append(shards, view{shard: sh, Info: sh.info, path: sh.name})
		}
	}
	s.mu.Unlock()
	names, err := s.fs.List(v.path(""))
	if err != nil {
		s.doubt(v)
		return shards
	}
	for _, sh := range shards {
		if _, found := slices.BinarySearch(names, sh.path); !found {
			if f, err := s.open(s.view(sh.shard)); err == nil {
				_ = f.Close() // it was only being renamed
			}
		}
	}
	return shards
}

// scrubFrom verifies shards for about sweepEvery, and returns where to go on.
func (s *Store) scrubFrom(ctx context.Context, shards []view, next ids.Block, limit *Throttle) ids.Block {
	shards = slices.DeleteFunc(shards, func(v view) bool { return v.Block < next })
	slices.SortFunc(shards, func(a, b view) int { return cmp.Compare(a.Block, b.Block) })
	started := time.Now()
	for _, v := range shards {
		if time.Since(started) >= sweepEvery {
			return v.Block
		}
		// It reports what it finds. A shard that it could not look at comes again.
		if starved(s.verify(ctx, v.shard, limit)) {
			pace.Sleep(ctx, retryEvery)
			return v.Block
		}
		if ctx.Err() != nil {
			return v.Block
		}
	}
	return 0
}
