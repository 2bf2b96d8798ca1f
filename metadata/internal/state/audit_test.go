package state

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/store"
)

func TestRandomChangesOfNamesKeepOneTree(t *testing.T) {
	c, dice := newLedger(t).connect(), rand.New(rand.NewPCG(1, 0))
	inodes, succeeded := []uint64{root}, 0
	inode := func() uint64 { return inodes[dice.IntN(len(inodes))] }
	name := func() []byte { return []byte{byte('a' + dice.IntN(3))} }
	for range 400 {
		var err error
		for try := 0; try == 0 || err != nil && try < 20; try++ {
			switch dice.IntN(5) {
			case 0:
				_, err = send(c, (*Tx).Create, &wire.CreateRequest{Parent: inode(), Name: name(), Mode: []uint32{syscall.S_IFDIR, syscall.S_IFREG}[dice.IntN(2)]})
			case 1:
				_, err = send(c, (*Tx).Link, &wire.LinkRequest{Inode: inode(), Parent: inode(), Name: name()})
			case 2:
				_, err = send(c, (*Tx).Remove, &wire.RemoveRequest{Parent: inode(), Name: name(), Directory: dice.IntN(2) == 0})
			default:
				_, err = send(c, (*Tx).Rename, &wire.RenameRequest{Parent: inode(), Name: name(), NewParent: inode(), NewName: name(), Exchange: dice.IntN(3) == 0})
			}
		}
		if err == nil {
			succeeded++
		}
		c.audit()
		inodes = inodes[:1]
		c.look(func(v View) {
			for i := 0; i < len(inodes); i++ {
				listing, _ := v.ReadDir(&wire.ReadDirRequest{Inode: inodes[i]})
				for _, e := range listing.GetEntries() {
					if !slices.Contains(inodes, e.Attr.Inode) {
						inodes = append(inodes, e.Attr.Inode)
					}
				}
			}
		})
		if totals := c.totals(); uint64(len(inodes)) != totals.Inodes-totals.Orphans {
			t.Fatalf("%d inodes can be reached, of %v", len(inodes), totals)
		}
	}
	if succeeded < 300 {
		t.Errorf("only %d changes succeeded", succeeded)
	}
}

// furnished returns a state with a key in most tables.
func furnished(t *testing.T) *ledger {
	c := newLedger(t).connect()
	grant, end := c.create("file"), c.allocate()
	c.must(c.commit(grant, &wire.CommitRequest{Extents: furnishedExtents, Ends: []*wire.BlockEnd{end}}))
	c.must(c.lock(grant.Inode, &wire.Lock{Type: wire.Lock_WRITE, Last: 9}, false))
	_, err := send(c, (*Tx).SetXattr, &wire.SetXattrRequest{Inode: grant.Inode, Xattr: &wire.Xattr{Name: []byte("user.a"), Value: []byte("b")}})
	c.must(err)
	_, err = send(c, (*Tx).Link, &wire.LinkRequest{Inode: grant.Inode, Parent: root, Name: []byte("link")})
	c.must(err)
	_, err = send(c, (*Tx).Create, &wire.CreateRequest{Parent: root, Mode: syscall.S_IFREG})
	c.must(err)
	return c.ledger
}

var furnishedExtents = []*wire.Extent{{Length: 2, Inline: []byte("hi")}, {Offset: 100, Length: 5000, Block: 1, BlockOffset: 7}}

func (l *ledger) dump() (all []*store.Write) {
	view, err := l.store.View()
	l.must(err)
	defer view.Close()
	for key, value := range view.All() {
		all = append(all, &store.Write{Key: bytes.Clone(key), Value: bytes.Clone(value)})
	}
	return all
}

func TestAuditMissesNoLostKey(t *testing.T) {
	l := furnished(t)
	for _, w := range l.dump() {
		if table := Table(w.Key[0]); table == resultTable || table == levelTable {
			continue // nothing else names a result, and a state without a level is one of level 1
		}
		l.apply(&store.Write{Key: w.Key, Delete: true})
		l.look(func(v View) {
			if len(v.Audit()) == 0 {
				t.Errorf("the loss of key %c/%x went unnoticed", w.Key[0], w.Key[1:])
			}
		})
		l.apply(w)
		l.audit()
	}
}

var record = flag.String("record", "", "write this version's sample state to `FILE`")

// The sample is as format 1 stored it. It never changes.
func TestFormat1Opens(t *testing.T) {
	if *record != "" {
		var text bytes.Buffer
		for _, w := range furnished(t).dump() {
			fmt.Fprintf(&text, "%x %x\n", w.Key, w.Value)
		}
		blankLedger(t).must(os.WriteFile(*record, text.Bytes(), 0o644))
	}
	l := blankLedger(t)
	text, err := os.ReadFile("testdata/format-1.hex")
	l.must(err)
	for line := range strings.Lines(string(text)) {
		w := new(store.Write)
		_, _ = fmt.Sscanf(line, "%x %x", &w.Key, &w.Value) // a value may be empty
		l.apply(w)
	}
	l.audit()
	l.look(func(v View) {
		attr, err := v.Lookup(&wire.LookupRequest{Parent: root, Name: []byte("link")})
		l.must(err)
		extents, size := l.extentsOf(attr.Inode, 0)
		n, _ := v.Inode(attr.Inode)
		value, _ := v.xattr(n, "user.a")
		got := []any{attr.Mode, attr.Links, size, extents, string(value), v.Block(1).Placement, len(v.locks(attr.Inode)), uint64(v.Lease(2).Holder)}
		want := []any{uint32(syscall.S_IFREG | 0o644), uint32(2), int64(5100), furnishedExtents, "b", []string{"a", "b", "c", "d", "e"}, 1, uint64(1)}
		if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
			t.Error(diff)
		}
	})
}
