package vfs

import (
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/uptime"
)

// withHeld gives look a file's lease, with the file locked.
func withHeld(h *Handle, look func(*lease)) {
	h.file.mu.Lock()
	defer h.file.mu.Unlock()
	look(h.file.lease)
}

func openTwice(r racer) (first, second *Handle) {
	first, err := r.Create(r.t.Context(), Root, "file", Node{Mode: 0o644}, true)
	r.must(err)
	second, err = r.Open(r.t.Context(), first.Attr().Inode, OpenOptions{Write: true})
	r.must(err)
	return first, second
}

func TestAKeeperThatComesLateWaitsForTheNextLease(t *testing.T) {
	connect, ctx := startForRiders(t), t.Context()
	r, other := connect(false), connect(false)
	early, late := openTwice(r)
	defer early.Release()
	defer late.Release()
	r.must(early.Monopolize(ctx, time.Second))
	var first *lease
	withHeld(early, func(l *lease) { first = l })
	theirs, err := other.Open(ctx, early.Attr().Inode, OpenOptions{Write: true})
	r.must(err)
	defer theirs.Release()
	written := make(chan error, 1)
	go func() { written <- theirs.Truncate(ctx, 1) }()
	for recalled := false; !recalled; time.Sleep(time.Millisecond) {
		withHeld(early, func(*lease) { recalled = first.recalled })
	}
	r.must(late.Monopolize(ctx, time.Hour))
	withHeld(late, func(l *lease) {
		if l == first || l == nil || l.keptUntil.Before(uptime.Now().Add(time.Hour/2)) {
			t.Error("it was given what was left of another's time")
		}
	})
	r.must(<-written)
}

func TestAKeeperWhoseTimeIsOverIsNotRevivedByAnother(t *testing.T) {
	r, ctx := startForRiders(t)(false), t.Context()
	daemon, shell := openTwice(r)
	defer daemon.Release()
	r.must(daemon.Monopolize(ctx, time.Nanosecond))
	r.must(shell.Monopolize(ctx, time.Hour))
	shell.Release()
	withHeld(daemon, func(l *lease) {
		if l.kept() {
			t.Error("others would wait for a handle whose own time is over")
		}
	})
}
