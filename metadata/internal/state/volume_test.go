package state

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"iter"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

func (c client) makeIn(dir uint64, name string, kind uint32) uint64 {
	return must(send(c, (*Tx).Create, &wire.CreateRequest{Parent: dir, Name: []byte(name), Mode: kind})).Attr.Inode
}

func (c client) snapshot(name string) *wire.SnapshotInfo {
	return must(send(c, (*Tx).CreateSnapshot, &wire.SnapshotRequest{Inode: root, Name: []byte(name)}))
}

func (l *ledger) rootVolume() (info *wire.VolumeInfo) {
	l.look(func(v View) { info = must(v.GetVolume(&wire.InodeRequest{Inode: root})) })
	return info
}

func (l *ledger) snapshots(undo bool) (all []*wire.SnapshotInfo) {
	l.look(func(v View) {
		all = must(v.ListSnapshots(&wire.SnapshotsRequest{Inode: root, Undo: undo, Sizes: true})).Snapshots
	})
	return all
}

func inline(offset, length int64) *wire.CommitRequest {
	return &wire.CommitRequest{Extents: []*wire.Extent{{Offset: offset, Length: length, Inline: make([]byte, length)}}}
}

func TestAQuotaIsExactAndShrinkingAlwaysWorks(t *testing.T) {
	c := newLedger(t).connect()
	c.setVolume(root, &wire.VolumeChange{Quota: new(int64(100)), InodeLimit: new(int64(3))})
	a, b := c.create("a"), c.create("b")
	c.must(c.commit(a, inline(0, 60)))
	c.refused(c.commit(b, inline(0, 41)), errs.Quota)
	c.must(c.commit(b, inline(1000, 40))) // holes are free
	c.must(c.commit(a, inline(0, 60)))
	_, err := send(c, (*Tx).Clone, &wire.CloneRequest{Inode: b.Inode, Grant: b.Grant, Source: a.Inode, Length: 1})
	c.refused(err, errs.Quota)
	_, err = send(c, (*Tx).Create, &wire.CreateRequest{Parent: root, Name: []byte("c"), Mode: syscall.S_IFDIR})
	c.refused(err, errs.Quota)

	c.setVolume(root, &wire.VolumeChange{Quota: new(int64(10))})
	c.must(c.commit(a, &wire.CommitRequest{Truncate: new(int64(50)), Release: true}))
	c.remove("a")
	c.refused(c.commit(b, inline(0, 1)), ErrFreeing)
	c.tidy()
	c.refused(c.commit(b, inline(0, 1)), errs.Quota)

	c.setVolume(root, &wire.VolumeChange{Quota: new(int64(0)), User: &wire.UserLimits{Uid: 7, Quota: new(int64(39))}})
	_, err = send(c, (*Tx).SetAttr, &wire.SetAttrRequest{Inode: b.Inode, Change: &wire.AttrChange{Uid: new(uint32(7))}})
	c.refused(err, errs.Quota)
	if c.audit(); c.rootVolume().Usage.Bytes != 40 {
		t.Errorf("the usage is %v", c.rootVolume().Usage)
	}
}

func TestNoLinkOrRenameLeavesAVolume(t *testing.T) {
	c := newLedger(t).connect()
	dir, outside := c.makeIn(root, "dir", syscall.S_IFDIR), c.makeIn(root, "outside", syscall.S_IFREG)
	sub := c.makeIn(dir, "sub", syscall.S_IFDIR)
	inside := c.makeIn(sub, "inside", syscall.S_IFREG)
	link := func(inode, dir uint64) error {
		_, err := send(c, (*Tx).Link, &wire.LinkRequest{Inode: inode, Parent: dir, Name: []byte("link")})
		return err
	}
	c.must(link(inside, root))
	must(send(c, (*Tx).CreateVolume, &wire.VolumeRequest{Inode: dir}))
	c.refused(c.moveOn(), errs.CrossVolume)
	c.remove("link")
	must(send(c, (*Tx).Rename, &wire.RenameRequest{Parent: sub, Name: []byte("inside"), NewParent: sub, NewName: []byte("file")}))

	must(send(c, (*Tx).CreateVolume, &wire.VolumeRequest{Inode: dir}))
	for moving := true; moving; c.must(c.moveOn()) {
		moving = c.totals().Move != nil
		c.refused(link(inside, root), errs.CrossVolume)
		c.refused(link(outside, sub), errs.CrossVolume)
		_, err := send(c, (*Tx).Rename, &wire.RenameRequest{Parent: sub, Name: []byte("file"), NewParent: root, NewName: []byte("file")})
		c.refused(err, errs.CrossVolume)
		c.audit()
	}
	empty := c.makeIn(root, "empty", syscall.S_IFDIR)
	must(send(c, (*Tx).CreateVolume, &wire.VolumeRequest{Inode: empty}))
	_, err := send(c, (*Tx).Remove, &wire.RemoveRequest{Parent: root, Name: []byte("empty"), Directory: true})
	c.refused(err, errs.InUse)
}

func TestListSaysWhatDeletingFrees(t *testing.T) {
	c := newLedger(t).connect()
	g := c.create("file")
	c.must(c.commit(g, inline(0, 100)))
	c.snapshot("first")
	c.must(c.commit(g, inline(0, 10)))
	c.snapshot("second")
	c.must(c.commit(g, &wire.CommitRequest{Release: true}))
	c.remove("file")
	c.snapshot("after") // the file is an orphan in it, and is not kept for it
	frees := func(want ...int64) {
		t.Helper()
		c.tidy()
		c.must(c.run((*Tx).ReleaseSnapshots))
		var got []int64
		for _, s := range c.snapshots(false) {
			got = append(got, s.Frees)
		}
		if c.audit(); !cmp.Equal(got, want) {
			t.Errorf("deleting would free %v, not %v", got, want)
		}
	}
	frees(10, 10, 0)
	must(send(c, (*Tx).DeleteSnapshot, &wire.SnapshotRequest{Inode: root, Name: []byte("second")}))
	frees(100, 0)
}

func TestHistoryGoesInAndOutInBoundedRecords(t *testing.T) {
	const extents = 600 // over twice what a record holds
	c := newLedger(t).connect()
	g := c.create("file")
	for i := range int64(extents) {
		c.must(c.commit(g, inline(i*wire.MaxInline, wire.MaxInline)))
	}
	s, largest := c.snapshot("s"), 0
	c.applied = func(size int) { largest = max(largest, size) }
	c.must(c.commit(g, &wire.CommitRequest{Truncate: new(int64(0)), Release: true}))
	c.remove("file")
	c.tidy()
	c.look(func(v View) {
		frozen, size := v.child(s.Root, []byte("file")), int64(0)
		for e := range v.extents(frozen, 0, wire.MaxFileSize) {
			size += e.Length
		}
		if size != extents*wire.MaxInline {
			t.Errorf("the snapshot has %d bytes", size)
		}
	})
	c.deleteSnapshots(root)
	c.must(c.run((*Tx).ReleaseSnapshots))
	if c.audit(); largest > 2<<20 || c.rootVolume().SnapshotBytes != 0 {
		t.Errorf("a record had %d bytes, and the volume is %v", largest, c.rootVolume())
	}
}

func TestADiffCostsWhatChanged(t *testing.T) {
	c := newLedger(t).connect()
	still, busy := c.makeIn(root, "still", syscall.S_IFDIR), c.makeIn(root, "busy", syscall.S_IFDIR)
	for i := range 300 {
		c.makeIn(still, fmt.Sprint(i), syscall.S_IFREG)
	}
	s := c.snapshot("s")
	diff := func() (differences, reads int) {
		c.look(func(v View) {
			counter := &countingReader{Reader: v.Reader}
			for r := (&wire.DiffRequest{From: s.Id, After: new(wire.DiffCursor)}); r.After != nil; {
				page := must(View{counter}.Diff(r))
				differences, r.After, reads = differences+len(page.Differences), page.After, counter.reads
			}
		})
		return differences, reads
	}
	c.makeIn(busy, "new", syscall.S_IFREG)
	if differences, reads := diff(); differences != 1 || reads > 50 {
		t.Errorf("%d differences took %d reads", differences, reads)
	}
	for i := range 300 { // more than a page, of names and of inodes
		must(send(c, (*Tx).Rename, &wire.RenameRequest{Parent: still, Name: fmt.Append(nil, i), NewParent: still, NewName: fmt.Append(nil, i, "x")}))
		c.makeIn(busy, fmt.Sprint(i), syscall.S_IFREG)
	}
	if differences, _ := diff(); differences != 601 {
		t.Errorf("there are %d differences", differences)
	}
}

type countingReader struct {
	store.Reader
	reads int
}

func (r *countingReader) Get(key []byte) ([]byte, bool) {
	r.reads++
	return r.Reader.Get(key)
}

func (r *countingReader) Scan(from, to []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func([]byte, []byte) bool) {
		for key, value := range r.Reader.Scan(from, to) {
			if r.reads++; !yield(key, value) {
				return
			}
		}
	}
}

func (l *ledger) tendAt(now time.Time) {
	l.must(l.run(func(tx *Tx) error {
		tx.now, tx.clock = wire.NewTime(now), now.Unix()
		return tx.Tend(0, true)
	}))
}

func TestAScheduleKeepsSoManyOfEachPeriod(t *testing.T) {
	c := newLedger(t).connect()
	c.setVolume(root, &wire.VolumeChange{Hourly: new(uint32(2)), Daily: new(uint32(2)), Weekly: new(uint32(1)), UndoSeconds: new(int64(0))})
	c.snapshot("by hand")
	saturday := time.Date(2026, 1, 3, 0, 30, 0, 0, time.UTC)
	for halfHours := range 4 * 48 {
		c.tendAt(saturday.Add(time.Duration(halfHours) * time.Hour / 2))
	}
	var got []string
	for _, s := range c.snapshots(false) {
		got = append(got, string(s.Name))
	}
	if diff := cmp.Diff([]string{"by hand", "weekly-2026-01-05", "daily-2026-01-06", "hourly-2026-01-06T23", "hourly-2026-01-07T00", "daily-2026-01-07"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestUndoKeepsADayFromWhenASnapshotWasSuperseded(t *testing.T) {
	c := newLedger(t).connect()
	expect := func(at time.Duration, want int) {
		t.Helper()
		if c.tendAt(time.Unix(0, 0).Add(at)); len(c.snapshots(true)) != want {
			t.Fatalf("after %v there are %d undo snapshots, not %d", at, len(c.snapshots(true)), want)
		}
	}
	c.sealedFile("file")
	expect(time.Minute, 0)
	expect(5*time.Minute, 1)
	const week = 7 * 24 * time.Hour
	expect(week, 1) // nothing has changed
	c.remove("file")
	c.tidy()
	expect(week, 2)
	expect(week+23*time.Hour, 2)
	if c.totals().UndoBytes != 100 || c.rootVolume().Usage.Bytes != 0 {
		t.Errorf("the totals are %v, and the volume is %v", c.totals(), c.rootVolume())
	}
	expect(week+25*time.Hour, 1)
	c.must(c.run((*Tx).ReleaseSnapshots))
	c.expectBlocks()
}

func TestASnapshotIsReadOnlyAndAUsersOwnNameWins(t *testing.T) {
	c := newLedger(t).connect()
	dir, own := c.makeIn(root, "dir", syscall.S_IFDIR), c.makeIn(root, wire.GalleryName, syscall.S_IFREG)
	s := c.snapshot("s")
	later := c.makeIn(root, "later", syscall.S_IFDIR)
	c.look(func(v View) {
		name := []byte(wire.GalleryName)
		if got, want := []uint64{v.child(root, name), v.child(dir, name), v.child(later, name)}, []uint64{own, uint64(ids.Inode(dir).Gallery()), 0}; !cmp.Equal(got, want) {
			t.Errorf(".snapshot leads to %v, not %v", got, want)
		}
	})
	for _, inode := range []uint64{s.Root, uint64(ids.Inode(dir).Gallery())} {
		for _, name := range []string{"", "name"} {
			_, err := send(c, (*Tx).Create, &wire.CreateRequest{Parent: inode, Name: []byte(name), Mode: syscall.S_IFREG})
			c.refused(err, errs.ReadOnly)
		}
		_, err := send(c, (*Tx).SetAttr, &wire.SetAttrRequest{Inode: inode})
		c.refused(err, errs.ReadOnly)
	}
	c.deleteSnapshots(root)
	c.snapshot("s")
	c.look(func(v View) {
		_, err := v.Inode(s.Root)
		c.refused(err, errs.Stale)
	})
}

func TestTheFirstReleasesStateBecomesAVolume(t *testing.T) {
	l := blankLedger(t)
	for line := range strings.Lines(string(must(os.ReadFile("testdata/format-1.hex")))) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		l.apply(&store.Write{Key: must(hex.DecodeString(key)), Value: must(hex.DecodeString(value))})
	}
	l.once(func(tx *Tx) error {
		tx.RaiseLevel(wire.FeatureLevel)
		return nil
	})
	c := l.connect()
	s := c.snapshot("migrated")
	c.remove("link")
	c.must(c.commit(c.create("new"), inline(0, 10))) // while it is being counted
	c.audit()
	c.must(c.run((*Tx).CountUsage))
	if c.audit(); c.rootVolume().Usage.Bytes != 5012 || c.rootVolume().Usage.Inodes != 4 {
		t.Errorf("the volume is %v", c.rootVolume())
	}
	c.look(func(v View) {
		if e := v.firstExtents(v.child(s.Root, []byte("link")), 0, 2, 1); len(e) != 1 || !bytes.Equal(e[0].Inline, []byte("hi")) {
			t.Errorf("the snapshot has %v", e)
		}
	})
}
