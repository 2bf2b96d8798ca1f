package state

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// witnessed is send, with the audit log on.
func witnessed[Request, Reply any](c client, method func(*Tx, *Request) (*Reply, error), r *Request) (*Reply, error) {
	return send(c, func(tx *Tx, r *Request) (*Reply, error) {
		tx.KeepEvents(tx.now.Value())
		return method(tx, r)
	}, r)
}

func (l *ledger) events(below string) (lines []string) {
	l.look(func(v View) {
		for r, more := (&wire.EventsRequest{Path: []byte(below)}), true; more; {
			page, err := v.ReadEvents(r)
			l.must(err)
			for _, e := range page.Events {
				lines = append(lines, strings.TrimSpace(fmt.Sprintf("%v %s %s", e.Kind, e.Path, e.NewPath)))
			}
			r.After, more = page.After, page.More
		}
	})
	return lines
}

// stir changes a tree of directories at random, and returns what the log should say.
func stir(c client, steps int) (want []string) {
	dice, inodes := rand.New(rand.NewPCG(1, 2)), map[string]uint64{"/": root}
	for range steps {
		paths := slices.Sorted(maps.Keys(inodes))
		some := paths[dice.IntN(len(paths))]
		other := path.Join(paths[dice.IntN(len(paths))], string(rune('a'+dice.IntN(3))))
		dir, name, newDir, newName := inodes[path.Dir(some)], []byte(path.Base(some)), inodes[path.Dir(other)], []byte(path.Base(other))
		switch exchange := dice.IntN(2) == 0; dice.IntN(5) {
		case 0:
			if made, err := witnessed(c, (*Tx).Create, &wire.CreateRequest{Parent: newDir, Name: newName, Mode: syscall.S_IFDIR}); err == nil {
				inodes[other] = made.Attr.Inode
			}
		case 1:
			if _, err := witnessed(c, (*Tx).Remove, &wire.RemoveRequest{Parent: dir, Name: name, Directory: true}); err == nil && some != "/" {
				want = append(want, "REMOVE "+some)
				delete(inodes, some)
			}
			if len(want)%2 == 0 {
				c.tidy()
			}
		case 2:
			_, err := witnessed(c, (*Tx).SetAttr, &wire.SetAttrRequest{Inode: inodes[some], Change: &wire.AttrChange{Uid: new(uint32(len(want) + 1))}})
			c.must(err)
			want = append(want, "CHOWN "+some)
		default:
			_, err := witnessed(c, (*Tx).Rename, &wire.RenameRequest{Parent: dir, Name: name, NewParent: newDir, NewName: newName, Exchange: exchange})
			if err != nil || some == other {
				continue
			}
			if exchange {
				want = append(want, "RENAME "+other+" "+some)
			} else if inodes[other] != 0 {
				want = append(want, "REMOVE "+other)
			}
			want, inodes = append(want, "RENAME "+some+" "+other), moved(inodes, some, other, exchange)
		}
	}
	return want
}

func moved(inodes map[string]uint64, from, to string, exchange bool) map[string]uint64 {
	after := map[string]uint64{}
	for p, inode := range inodes {
		switch {
		case strings.HasPrefix(p+"/", from+"/"):
			after[to+p[len(from):]] = inode
		case !strings.HasPrefix(p+"/", to+"/"):
			after[p] = inode
		case exchange:
			after[from+p[len(to):]] = inode
		}
	}
	return after
}

func TestEventsKeepThePathsThatTheyHadAndTheOldestGoFirst(t *testing.T) {
	c := newLedger(t).connect()
	want := stir(c, 2500)
	if diff := cmp.Diff(want, c.events("/")); diff != "" || len(want) < 1000 {
		t.Fatalf("of %d events (-want +got):\n%.2000s", len(want), diff)
	}
	const limit = 10_000
	c.must(c.run(func(tx *Tx) error { return tx.TrimEvents(limit) }))
	got := c.events("/")
	if diff := cmp.Diff(want[len(want)-len(got):], got); diff != "" || len(got) < limit/100 || len(got) > limit/40+backgroundBudget/4 {
		t.Fatalf("%d events are left (-want +got):\n%.2000s", len(got), diff)
	}
	c.look(func(v View) {
		for key := range v.Scan(moveTable.within()) {
			if !v.has(eventTable.key(field(key, 1), field(key, 2))) {
				t.Fatalf("the move %x has outlived its event", key)
			}
		}
		if late, _ := v.ReadEvents(&wire.EventsRequest{After: eventTable.key(1, 0)}); late.DroppedUntilUnixMs == 0 || !late.Gap {
			t.Error("the log does not say that it has dropped events")
		}
	})
	c.audit()
}

func TestASearchFindsWhatConcernsAPath(t *testing.T) {
	c := newLedger(t).connect()
	mkdir := func(parent uint64, name string) uint64 {
		made, err := witnessed(c, (*Tx).Create, &wire.CreateRequest{Parent: parent, Name: []byte(name), Mode: syscall.S_IFDIR | 0o755})
		c.must(err)
		return made.Attr.Inode
	}
	chmod := func(inode uint64, mode uint32) {
		_, err := witnessed(c, (*Tx).SetAttr, &wire.SetAttrRequest{Inode: inode, Change: &wire.AttrChange{Mode: &mode}})
		c.must(err)
	}
	a := mkdir(root, "a")
	b := mkdir(a, "b")
	for _, inode := range []uint64{a, b, b, mkdir(a, "bb"), mkdir(b, "c")} {
		chmod(inode, 0o700)
	}
	_, err := witnessed(c, (*Tx).Rename, &wire.RenameRequest{Parent: root, Name: []byte("a"), NewParent: root, NewName: []byte("z")})
	c.must(err)
	chmod(b, 0o750)
	if diff := cmp.Diff([]string{"CHMOD /a/b", "CHMOD /a/b/c", "RENAME /a /z"}, c.events("/a/b/")); diff != "" {
		t.Error(diff)
	}
	linked := c.create("f").Inode
	_, err = send(c, (*Tx).Link, &wire.LinkRequest{Inode: linked, Parent: root, Name: []byte("alias")})
	c.must(err)
	chmod(linked, 0o777)
	if diff := cmp.Diff([]string{"CHMOD /alias"}, c.events("/f")); diff != "" {
		t.Error(diff)
	}
}

func TestCancelledTokensAreForgottenOnceExpired(t *testing.T) {
	l := newLedger(t)
	token := func(expires int64) *wire.TokenDigest {
		return &wire.TokenDigest{Sha256: make([]byte, sha256.Size), ExpiresUnix: expires}
	}
	for _, expires := range []int64{100, 100, 90_000, 200_000} {
		l.must(l.run(func(tx *Tx) error {
			tx.now = wire.NewTime(time.Unix(expires/2, 0))
			_, err := tx.CancelToken(token(expires))
			return err
		}))
	}
	l.look(func(v View) {
		count, _ := v.Get(cancelledTable.key(0))
		old, _ := v.CheckToken(token(90_000))
		if last, _ := v.CheckToken(token(200_000)); old.Cancelled || !last.Cancelled || decodeNumber(count) != 1 {
			t.Errorf("the old one is %v, the last %v, and the count %x", old, last, count)
		}
	})
}
