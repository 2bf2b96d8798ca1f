package vfs

import (
	"strings"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/clustertest"
)

// startForRiders starts a cluster, and returns a way to connect to it. The clients have a term.
func startForRiders(t *testing.T) (connect func(rides bool) racer) {
	r := racer{t: t}
	cluster, err := clustertest.Start()
	r.must(err)
	t.Cleanup(func() { r.must(cluster.Stop()) })
	return func(rides bool) racer {
		c, err := Connect(t.Context(), cluster.Env(""), Options{RideCreates: rides})
		r.must(err)
		t.Cleanup(func() { r.must(c.Close()) })
		for !c.cache.Live() {
			c.wake(t.Context())
		}
		return racer{t: t, Client: c}
	}
}

func TestOthersSeeTheAttributesOfANewFileThatIsStillOpen(t *testing.T) {
	connect, ctx := startForRiders(t), t.Context()
	other := connect(false)
	for kind, rides := range map[string]bool{"mount": true, "library": false} {
		r := connect(rides)
		dir, err := r.Make(ctx, Root, kind, Node{Mode: modeDir | 0o755})
		r.must(err)
		// The first create can ride, and the second is in a directory that both have used.
		for _, name := range []string{"alone", "shared"} {
			h, err := r.Create(ctx, dir.Inode, name, Node{Mode: 0o644}, true)
			r.must(err)
			r.append(h, strings.Repeat("x", 2*wire.InlineLimit))
			for i, mode := range []uint32{0o600, 0o4700} {
				owner, when := uint32(7+i), time.Unix(int64(mode), 0)
				_, err = r.SetAttr(ctx, h.Attr().Inode, Change{Mode: &mode, UID: &owner, Mtime: &when})
				r.must(err)
				seen, err := other.Lookup(ctx, dir.Inode, name)
				if err != nil || seen.Mode != modeRegular|mode || seen.UID != owner || !seen.Mtime.Equal(when) {
					t.Errorf("%s/%s has mode %o, owner %d and time %d, not %o, %d and %d: %v", kind, name, seen.Mode, seen.UID, seen.Mtime.Unix(), mode, owner, mode, err)
				}
				if rides && name == "alone" && i == 0 && seen.Size != 0 {
					t.Error("the reader had to wait for the DataNodes")
				}
			}
			h.Release()
		}
	}
}

func TestAttributesThatRodeDoNotUndoAnothersLaterOnes(t *testing.T) {
	connect, ctx := startForRiders(t), t.Context()
	r, other := connect(true), connect(false)
	dir, err := r.Make(ctx, Root, "dir", Node{Mode: modeDir | 0o755})
	r.must(err)
	h, err := r.Create(ctx, dir.Inode, "file", Node{Mode: 0o644}, true)
	r.must(err)
	defer h.Release()
	inode, first, later := h.Attr().Inode, time.Unix(1, 0), time.Unix(2, 0)
	_, err = r.SetAttr(ctx, inode, Change{Mode: new(uint32(0o4755)), Mtime: &first})
	r.must(err)
	_, err = other.Lookup(ctx, dir.Inode, "file")
	r.must(err)
	_, err = other.SetAttr(ctx, inode, Change{Mode: new(uint32(0o700)), Mtime: &later})
	r.must(err)
	for _, when := range []string{"before", "after"} {
		if seen, err := r.GetAttr(ctx, inode); err != nil || seen.Mode != modeRegular|0o700 || !seen.Mtime.Equal(later) {
			t.Errorf("%s the commit it has mode %o and time %d: %v", when, seen.Mode, seen.Mtime.Unix(), err)
		}
		r.must(h.Sync(ctx))
	}
}

func TestAKernelMayKeepTheAttributesOfAFileWhoseCreateRides(t *testing.T) {
	r, ctx := startForRiders(t)(true), t.Context()
	dir, err := r.Make(ctx, Root, "dir", Node{Mode: modeDir | 0o755})
	r.must(err)
	h, err := r.Create(ctx, dir.Inode, "file", Node{Mode: 0o644}, true)
	r.must(err)
	defer h.Release()
	// Both are zero if this process has been held up for a whole term.
	attr, now := h.Attr(), uptime.Now()
	if promised := r.cache.Promise(now); r.Trust(&attr, now) < promised {
		t.Error("it would have to ask for them again")
	}
}
