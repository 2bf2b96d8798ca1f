package state

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func describeLocks(locks []*wire.Lock) (lines []string) {
	for _, l := range locks {
		lines = append(lines, fmt.Sprint(l.Session, l.Owner, l.Type, l.First, l.Last))
	}
	slices.Sort(lines)
	return lines
}

func TestLocksInPagesMatchOneList(t *testing.T) {
	l, dice := newLedger(t), rand.New(rand.NewPCG(1, 2))
	clients := []client{l.connect(), l.connect()}
	f := clients[0].create("f").Inode
	var want []*wire.Lock
	check := func() {
		l.audit()
		l.look(func(v View) {
			if diff := cmp.Diff(describeLocks(want), describeLocks(v.locks(f))); diff != "" {
				t.Fatal(diff)
			}
		})
	}
	for range 1500 {
		c, first := clients[dice.IntN(2)], dice.Uint64N(4000)
		lock := &wire.Lock{Type: wire.Lock_Type(dice.IntN(3)), Session: c.id, Owner: dice.Uint64N(2), First: first, Last: first + dice.Uint64N(4)}
		if dice.IntN(100) == 0 {
			lock.Last += 200
		}
		if slices.ContainsFunc(want, func(held *wire.Lock) bool { return Conflict(held, lock) }) {
			l.refused(c.lock(f, lock, false), errs.Busy)
			continue
		}
		l.must(c.lock(f, lock, false))
		want = withLock(want, proto.CloneOf(lock))
	}
	if check(); len(want) < 4*lockPageSize {
		t.Fatalf("%d locks prove little", len(want))
	}
	clients[1].end()
	want = slices.DeleteFunc(want, func(held *wire.Lock) bool { return held.Session == clients[1].id })
	check()
}

func TestSettingALockWritesOnlyThoseNearIt(t *testing.T) {
	c := newLedger(t).connect()
	f := c.create("f").Inode
	for i := range uint64(1000) {
		c.must(c.lock(f, &wire.Lock{Type: wire.Lock_WRITE, First: 2 * i, Last: 2 * i}, false))
	}
	c.look(func(v View) {
		if near := len(v.locksNear(f, nearTo(&wire.Lock{First: 1001, Last: 1001})).locks); near > 3*lockPageSize {
			t.Errorf("a call reads %d locks", near)
		}
	})
}
