package store

import (
	"testing"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
)

func TestOnlyAShardsFirstPassLeavesTheCache(t *testing.T) {
	const run, chunks = 100, 10_000
	// pass has readers go through a shard side by side, and returns how far it is uncached.
	pass := func(sh *shard, readers int) (passed int) {
		for from := 0; from < chunks; from += run {
			for range readers {
				passed = max(passed, sh.noteLent(chunk.Span{From: from, To: from + run}))
			}
		}
		return passed
	}
	var sh shard
	if got, want := pass(&sh, 1), chunks-run-underWay; got != want {
		t.Errorf("a first pass has %d chunks uncached, not %d", got, want)
	}
	if got := pass(&sh, 1); got != 0 {
		t.Errorf("a second pass has %d chunks uncached", got)
	}
	if got := new(shard).noteLent(chunk.Span{From: chunks - run, To: chunks}); got != 0 {
		t.Errorf("a read of the end has %d chunks uncached", got)
	}
	if got := pass(new(shard), 2); got != 0 {
		t.Errorf("two readers have %d chunks uncached", got)
	}
}
