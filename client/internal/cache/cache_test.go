package cache

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	dir       ids.Inode = 1
	lastInode ids.Inode = 4
)

var names = []string{"a", "b", "c"}

// world is a NameNode with one directory, whose answers reach a cache late and in any order.
// A change is made at the moment when the cache has obeyed its recalls.
type world struct {
	*Cache
	dice     *rand.Rand
	txid     ids.Txid
	versions map[ids.Inode]uint64
	entries  map[string]ids.Inode
	// callbacks has what the NameNode would recall.
	callbacks map[subject]bool
	answers   []func()
	// own is the name that a change of the client's own is under way on. Its directory's
	// attributes and listing may be old until that is answered.
	own string
}

func newWorld(seed uint64) *world {
	w := &world{Cache: New(), dice: rand.New(rand.NewPCG(seed, 0)), txid: 1, versions: map[ids.Inode]uint64{}, entries: map[string]ids.Inode{}}
	for number := dir; number <= lastInode; number++ {
		w.versions[number] = 1
	}
	w.reset()
	w.renew(uptime.Now().Add(wire.CallbackTerm))
	return w
}

func (w *world) reset() {
	w.callbacks = map[subject]bool{}
	w.adopt(ids.Holder(w.dice.Uint64() | 1))
}

func (w *world) attr(number ids.Inode) *wire.Attr {
	a := &wire.Attr{Inode: uint64(number), Version: w.versions[number], Callback: number != 0 && w.dice.IntN(10) > 0, XattrBytes: 1}
	if a.Callback {
		w.callbacks[subject{inode: number}] = true
	}
	if number == dir {
		a.Mode, a.Entries = syscall.S_IFDIR, uint64(len(w.entries))
	}
	return a
}

func (w *world) named(name string) *wire.Attr {
	a := w.attr(w.entries[name])
	if a.NameCallback = w.dice.IntN(10) > 0; a.NameCallback {
		w.callbacks[subject{dir, name}] = true
	}
	return a
}

func (w *world) recall(s subject) {
	if w.callbacks[s] {
		delete(w.callbacks, s)
		w.Recall(w.txid, &wire.Notice{Inode: uint64(s.inode), Name: []byte(s.name)})
	}
}

func (w *world) rename(name string) {
	w.txid++
	w.versions[dir] = uint64(w.txid)
	if w.entries[name] = dir + 1 + ids.Inode(w.dice.IntN(int(lastInode-dir))); w.dice.IntN(2) == 0 {
		delete(w.entries, name)
	}
}

func (w *world) step() {
	t, name, number := w.Ticket(), names[w.dice.IntN(len(names))], dir+ids.Inode(w.dice.IntN(int(lastInode)))
	later := func(arrive func()) { w.answers = append(w.answers, arrive) }
	switch roll := w.dice.IntN(100); {
	case roll < 10:
		a := w.attr(number)
		later(func() { w.Put(t, a) })
	case roll < 15:
		all := &wire.Xattrs{Attr: w.attr(number), Xattrs: []*wire.Xattr{{Value: fmt.Append(nil, w.versions[number])}}}
		later(func() { w.PutXattrs(t, all) })
	case roll < 25:
		a := w.named(name)
		later(func() { w.PutLookup(t, dir, name, a) })
	case roll < 35:
		after, page := []string{"", "", name}[w.dice.IntN(3)], &wire.ReadDirReply{Dir: w.attr(dir)}
		for _, name := range slices.Sorted(maps.Keys(w.entries)) {
			if page.More = len(page.Entries) == 2; !page.More && name > after {
				page.Entries = append(page.Entries, &wire.Entry{Name: []byte(name), Attr: w.named(name)})
			}
		}
		later(func() { w.PutPage(t, after, page) })
	case roll < 39:
		w.txid++
		w.versions[number] = uint64(w.txid)
		w.recall(subject{inode: number})
	case roll < 43:
		w.rename(name)
		w.recall(subject{inode: dir})
		w.recall(subject{dir, name})
	case roll < 47 && w.own == "":
		changing := []Name{{dir, name}}
		t, w.own = w.Changing(changing), name
		w.rename(name)
		changed := &wire.Changed{Attr: w.named(name), Others: []*wire.Attr{w.attr(dir)}}
		later(func() {
			w.own = ""
			w.Changed(t, Outcome{changed, changing, []Child{ChildOf(changed.Attr)}})
		})
	case roll == 47:
		w.reset()
	case len(w.answers) > 0:
		i := w.dice.IntN(len(w.answers))
		w.answers[i]()
		w.answers = slices.Delete(w.answers, i, i+1)
	}
}

// check compares all that the cache gives with the truth, and counts what it gives.
func (w *world) check(hits map[string]int) (err error) {
	same := func(what string, got, want any) {
		if hits[what]++; got != want {
			err = fmt.Errorf("%s: got %v, want %v", what, got, want)
		}
	}
	for number, version := range w.versions {
		if number == dir && w.own != "" {
			continue
		}
		if a := w.Attr(number); a != nil {
			same("attributes", a.Version, version)
		}
		if all := w.Xattrs(number); all != nil {
			same("xattrs", string(all[0].Value), fmt.Sprint(version))
		}
		same("trust in an old copy", w.Trust(number, version-1, uptime.Now()), uptime.Time(0))
	}
	for _, name := range names {
		if a, known := w.Lookup(dir, name); known {
			same(fmt.Sprint("a name, absent=", a == nil), ids.Inode(a.GetInode()), w.entries[name])
		}
		for to := range lastInode + 1 {
			if name != w.own && w.TrustName(dir, name, to, uptime.Now()) != 0 {
				same("trust in a name", to, w.entries[name])
			}
			if a := w.LookupAll(dir, []Entry{{name, Child{Inode: to}}})[0]; a != nil {
				same("an entry of a listing", [2]ids.Inode{to, ids.Inode(a.Inode)}, [2]ids.Inode{w.entries[name], w.entries[name]})
			}
		}
	}
	if a, listed := w.Listing(dir); a != nil && w.own == "" {
		got := map[string]ids.Inode{}
		for _, e := range listed {
			got[e.Name] = e.Inode
		}
		same("listing", fmt.Sprint(got), fmt.Sprint(w.entries))
	}
	return err
}

func TestAllThatItGivesIsTrue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hits := map[string]int{}
		for seed := range uint64(400) {
			w := newWorld(seed)
			for step := range 200 {
				w.step()
				if err := w.check(hits); err != nil {
					t.Fatalf("seed %d, step %d: %v", seed, step, err)
				}
			}
		}
		if len(hits) != 8 || slices.Min(slices.Collect(maps.Values(hits))) < 1000 {
			t.Errorf("it gave too little to prove anything: %v", hits)
		}
	})
}

func TestItGivesNothingAfterItsTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(0)
		attr := &wire.Attr{Inode: uint64(dir), Mode: syscall.S_IFDIR, Version: 1, Callback: true}
		w.PutXattrs(w.Ticket(), &wire.Xattrs{Attr: attr})
		w.PutLookup(w.Ticket(), dir, "a", &wire.Attr{NameCallback: true})
		for _, want := range []bool{true, false} {
			_, known := w.Lookup(dir, "a")
			listed, _ := w.Listing(dir)
			gives := []bool{known, listed != nil, w.Attr(dir) != nil, w.Xattrs(dir) != nil, w.Trust(dir, 1, uptime.Now()) != 0, w.TrustName(dir, "a", 0, uptime.Now()) != 0}
			if diff := cmp.Diff(slices.Repeat([]bool{want}, len(gives)), gives); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			time.Sleep(wire.CallbackTerm)
		}
	})
}

func TestPollsAreBriskOnlyWhileAKernelTakesManyCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(0)
		for i, step := range []struct {
			promises int
			brisk    bool
		}{{briskPromises - 1, false}, {briskPromises - 1, false}, {briskPromises, true}, {1, true}, {0, true}, {0, false}} {
			w.renew(uptime.Now().Add(wire.CallbackTerm))
			for range step.promises {
				w.Promise(uptime.Now())
			}
			if time.Sleep(wire.CallbackTerm * 3 / 10); w.brisk() != step.brisk {
				t.Errorf("poll %d: brisk is %t", i, !step.brisk)
			}
		}
	})
}

func TestItStaysWithinItsBounds(t *testing.T) {
	c := New()
	for i := range uint64(maxNames + 1000) {
		c.PutLookup(c.Ticket(), ids.Inode(1+i/100), fmt.Sprint(i), &wire.Attr{Inode: 1 + i, Version: 1, Callback: true, NameCallback: true})
	}
	held := 0
	for _, d := range c.dirs {
		held += 1 + len(d.names)
	}
	if len(c.inodes) != maxInodes || held > maxNames || held < maxNames/2 || held != c.names {
		t.Errorf("it has %d inodes and %d names, and counts %d", len(c.inodes), held, c.names)
	}
}
