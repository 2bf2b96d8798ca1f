package cache

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestTimeCountsFromTheQuestionAndLateAnswersLose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, asked := New(time.Second), time.Now()
		time.Sleep(900 * time.Millisecond)
		c.Put(&wire.Attr{Inode: 2, Version: 8}, asked)
		if got := c.Put(&wire.Attr{Inode: 2, Version: 7}, asked); got.Version != 8 || !got.Fresh() {
			t.Errorf("got %v, want version 8, fresh", got)
		}
		if time.Sleep(100 * time.Millisecond); c.Get(2).Fresh() {
			t.Error("an answer is trusted a second after its question")
		}
	})
}

func TestAListingAnswersOnceAndOnlyWhileItIsTrue(t *testing.T) {
	const dir, inode = 1, 2
	attr := &wire.Attr{Inode: inode, Links: 1, Version: 1}
	list := func(c *Cache, changes uint64) {
		c.Put(attr, time.Now())
		c.PutListing(dir, changes, []*wire.Entry{{Name: []byte("name"), Attr: attr}}, time.Now())
	}
	for name, test := range map[string]struct {
		then func(*Cache)
		want bool
	}{
		"untouched":            {func(*Cache) {}, true},
		"another name changed": {func(c *Cache) { c.Changed(dir, "other") }, true},
		"taken":                {func(c *Cache) { c.Take(dir, "name") }, false},
		"changed":              {func(c *Cache) { c.Changed(dir, "name") }, false},
		"overtaken":            {func(c *Cache) { before := c.Changes(dir); c.Changed(dir, "name"); list(c, before) }, false},
		"dropped":              {func(c *Cache) { c.Drop(inode) }, false},
		"orphaned":             {func(c *Cache) { c.Put(&wire.Attr{Inode: inode, Version: 2}, time.Now()) }, false},
		"older than its inode": {func(c *Cache) { time.Sleep(time.Second); c.Put(attr, time.Now()) }, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := New(time.Second)
			list(c, c.Changes(dir))
			test.then(c)
			if _, got := c.Take(dir, "name"); got != test.want {
				t.Errorf("%s: got %t", name, got)
			}
		})
	}
}

func TestListsOnceAndOnlyWhereItPays(t *testing.T) {
	for entries, want := range map[uint64]int{3: 0, 640: 1, MaxListing + 1: 0} {
		c, got := New(time.Hour), 0
		c.Put(&wire.Attr{Inode: 1, Entries: entries}, time.Now())
		for range 1000 {
			if c.Found(1) {
				got++
			}
		}
		if got != want {
			t.Errorf("a directory of %d was listed %d times, want %d", entries, got, want)
		}
	}
}

func TestKeepsOnlyTheRecent(t *testing.T) {
	const count = 3 * generationSize
	c, kept := New(time.Hour), 0
	for i := range uint64(count) {
		c.Put(&wire.Attr{Inode: i}, time.Now())
	}
	for i := range ids.Inode(count) {
		if c.Get(i).Fresh() {
			kept++
		} else if i >= count-generationSize {
			t.Fatalf("inode %d is forgotten already", i)
		}
	}
	if kept > 2*generationSize {
		t.Errorf("%d inodes are kept", kept)
	}
}
