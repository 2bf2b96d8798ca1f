package state

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

var seeds = flag.Int("seeds", 3, "run the model of snapshots with `N` seeds")

// item is all that a user can see of one name. Its bytes are numbers that were written once each.
type item struct {
	Inode, Attr, Xattrs string
	Bytes               []uint32
}

// model changes a state at random, and keeps a copy of each volume as of each snapshot.
type model struct {
	client
	dice   *rand.Rand
	blocks map[uint64][]uint32
	open   *wire.BlockEnd
	next   uint32
	copies map[uint64]map[string]item
	// dirs and files have the inodes that have names, and tops those of volumes.
	dirs, files, tops []uint64
}

func pick[T any](m *model, from []T) T { return from[m.dice.IntN(len(from))] }

func (m *model) name() []byte { return []byte(pick(m, []string{"a", "ab", "b", "c", "d"})) }

// copyOf reads a tree with the calls that clients have, in short pages, and leaves out other volumes.
func (m *model) copyOf(v View, inode uint64, at string, into map[string]item) {
	all, err := v.GetXattrs(&wire.InodeRequest{Inode: inode})
	m.must(err)
	a := all.Attr
	it := item{Inode: fmt.Sprint(uint32(inode)), Attr: fmt.Sprint(a.Mode, a.Uid, a.Size, a.Mtime.Seconds), Bytes: make([]uint32, a.Size)}
	for _, x := range all.Xattrs {
		it.Xattrs += fmt.Sprintf("%s=%s ", x.Name, x.Value)
	}
	for offset := int64(0); offset < a.Size; {
		page, err := v.GetExtents(&wire.ExtentsRequest{Inode: inode, Offset: offset, Limit: 3}, func(*Block) *wire.Block { return nil })
		m.must(err)
		for _, e := range page.Extents {
			for i := range min(e.Length, a.Size-e.Offset) {
				if e.Block == 0 {
					it.Bytes[e.Offset+i] = uint32(e.Inline[i])
				} else {
					it.Bytes[e.Offset+i] = m.blocks[e.Block][e.BlockOffset+i]
				}
			}
		}
		offset = page.Until
	}
	into[at] = it
	for r, more := (&wire.ReadDirRequest{Inode: inode, Limit: 2}), a.Mode&syscall.S_IFDIR != 0; more; {
		page, err := v.ReadDir(r)
		m.must(err)
		for _, e := range page.Entries {
			if found, err := v.Lookup(&wire.LookupRequest{Parent: inode, Name: e.Name}); found.GetInode() != e.Attr.Inode {
				m.Fatalf("%s/%s is listed as inode %d, and found as %v: %v", at, e.Name, e.Attr.Inode, found, err)
			}
			if r.After = e.Name; !e.Attr.Top {
				m.copyOf(v, e.Attr.Inode, path.Join(at, string(e.Name)), into)
			}
		}
		more = page.More
	}
}

func (m *model) tree(v View, inode uint64) map[string]item {
	tree := map[string]item{}
	m.copyOf(v, inode, ".", tree)
	return tree
}

// survey lists the inodes, copies each new snapshot's volume, and forgets deleted ones.
func (m *model) survey() {
	m.dirs, m.files, m.tops = []uint64{root}, nil, []uint64{root}
	m.look(func(v View) {
		for i := 0; i < len(m.dirs); i++ {
			for _, inode := range v.entries(m.dirs[i], nil) {
				switch n, _ := v.Inode(inode); {
				case n.isTop():
					m.tops = append(m.tops, inode)
					fallthrough
				case n.isDir():
					m.dirs = append(m.dirs, inode)
				default:
					m.files = append(m.files, inode)
				}
			}
		}
		if s := v.snapshot(uint64(v.Txid())); s != nil {
			m.copies[s.Id] = m.tree(v, s.Root)
		}
		maps.DeleteFunc(m.copies, func(id uint64, _ map[string]item) bool { return v.snapshot(id) == nil })
	})
}

func (m *model) compare() {
	m.audit()
	m.look(func(v View) {
		for id, want := range m.copies {
			s := v.snapshot(id)
			if got := m.tree(v, s.freeze(s.Root)); !maps.EqualFunc(want, got, sameItem) {
				m.Fatalf("at txid %d snapshot %d differs from its copy (-want +got):\n%s", v.Txid(), id, cmp.Diff(want, got))
			}
			if v.Moving() == nil {
				m.checkDiff(v, s, want)
			}
		}
	})
}

func sameItem(a, b item) bool {
	return a.Inode == b.Inode && a.Attr == b.Attr && a.Xattrs == b.Xattrs && slices.Equal(a.Bytes, b.Bytes)
}

// checkDiff compares a diff with the copies: it must explain every change, and name no path that has not changed.
func (m *model) checkDiff(v View, from *Snapshot, old map[string]item) {
	r, now := &wire.DiffRequest{From: from.Id}, m.tree(v, from.Root)
	for _, id := range slices.Sorted(maps.Keys(m.copies)) {
		if id > from.Id && v.snapshot(id).Volume == from.Volume && m.dice.IntN(3) == 0 {
			r.To, now = id, m.copies[id]
		}
	}
	var roots []string
	modified := map[string]bool{}
	for {
		page, err := v.Diff(r)
		m.must(err)
		for _, d := range page.Differences {
			at, inode := string(d.Path), fmt.Sprint(uint32(d.Inode))
			switch d.Kind {
			case wire.Difference_MODIFIED:
				modified[inode] = true
				continue
			case wire.Difference_CREATED:
				if now[at].Inode != inode {
					m.Fatalf("%v is wrong", d)
				}
			default:
				if old[at].Inode != inode || d.NewPath != nil && now[string(d.NewPath)].Inode != inode {
					m.Fatalf("%v is wrong", d)
				}
			}
			roots = append(roots, at, string(d.NewPath))
		}
		if r.After = page.After; page.After == nil {
			break
		}
	}
	for _, at := range slices.Concat(slices.Collect(maps.Keys(old)), slices.Collect(maps.Keys(now))) {
		a, b := old[at], now[at]
		if a.Inode != b.Inode && !slices.ContainsFunc(roots, func(r string) bool { return strings.HasPrefix(at+"/", r+"/") }) ||
			a.Inode == b.Inode && (a.Xattrs != b.Xattrs || !slices.Equal(a.Bytes, b.Bytes)) && !modified[a.Inode] {
			m.Fatalf("the diff from %d to %d misses %s: %v became %v", r.From, r.To, at, a, b)
		}
	}
}

// store puts bytes in the open block, which is now and then a new one.
func (m *model) store(data []uint32) (block uint64, offset int64) {
	if m.open != nil && m.dice.IntN(6) == 0 {
		m.seal()
	}
	if m.open == nil {
		m.open = m.allocate()
	}
	block, offset = m.open.Block, int64(len(m.blocks[m.open.Block]))
	m.blocks[block] = append(m.blocks[block], data...)
	return block, offset
}

func (m *model) seal() {
	_, err := send(m.client, (*Tx).Release, &wire.ReleaseRequest{Seal: []uint64{m.open.GetBlock()}})
	m.must(err)
	m.open = nil
}

func (m *model) write(inode uint64) {
	r, e := &wire.CommitRequest{Release: true}, &wire.Extent{Offset: m.dice.Int64N(8) * 4, Length: 4 + m.dice.Int64N(3)*4}
	switch r.Extents = []*wire.Extent{e}; m.dice.IntN(6) {
	case 0:
		r.Truncate, r.Extents = &e.Offset, nil
	case 1: // a hole
	case 2:
		for range e.Length {
			e.Inline = append(e.Inline, byte(1+m.dice.IntN(255)))
		}
	default:
		var data []uint32
		for range e.Length {
			m.next++
			data = append(data, 256+m.next)
		}
		e.Block, e.BlockOffset = m.store(data)
		r.Ends = []*wire.BlockEnd{m.open}
	}
	g, err := m.acquire(inode, 0, false)
	m.must(err)
	m.must(m.commit(g, r))
}

// compact moves a part of each extent of a block, as the compactor would.
func (m *model) compact() {
	kept := func() (bytes int64) {
		m.look(func(v View) {
			for vol := range v.volumes(0) {
				bytes += vol.SnapshotBytes + vol.UndoBytes
			}
		})
		return bytes
	}
	defer func(before int64) {
		if kept() != before {
			m.Fatalf("moving bytes took history from %d bytes to %d", before, kept())
		}
	}(kept())
	var refs []*wire.Reference
	m.look(func(v View) {
		if blocks := slices.Collect(v.Blocks(0)); len(blocks) > 0 {
			page, _ := v.References(&wire.ReferencesRequest{Block: pick(m, blocks).Id, History: true}, policy)
			refs = page.References
		}
	})
	for _, ref := range refs[:min(len(refs), 6)] {
		e := ref.Extent.Slice(ref.Extent.Offset+m.dice.Int64N(min(ref.Extent.Length, 3)), ref.Extent.End())
		e.Length -= m.dice.Int64N(min(e.Length, 3))
		block, offset := m.store(slices.Clone(m.blocks[e.Block][e.BlockOffset:][:e.Length]))
		reply, err := send(m.client, func(tx *Tx, r *wire.SwapRequest) (*wire.SwapReply, error) {
			return tx.Swap(r, func(*Block) int { return 2 })
		},
			&wire.SwapRequest{Ends: []*wire.BlockEnd{m.open}, Moves: []*wire.Move{{From: &wire.Reference{Inode: ref.Inode, Extent: e}, Block: block, BlockOffset: offset}}})
		if m.must(err); reply.Moved != e.Length {
			m.Fatalf("%d bytes of %v were moved", reply.Moved, e)
		}
	}
}

// once makes one record of background work.
func (l *ledger) once(work func(*Tx) error) {
	l.must(l.run(func(tx *Tx) error {
		if err := work(tx); !errors.Is(err, ErrAgain) {
			return err
		}
		return nil
	}))
}

// moveOn takes a Move one directory further.
func (l *ledger) moveOn() (refusal error) {
	var move *Move
	l.look(func(v View) {
		if move = v.Moving(); move.GetChecking() {
			refusal = v.CheckMove(move)
		}
	})
	l.once(func(tx *Tx) error {
		if dir, ok := tx.view.first(joinTable); ok {
			return tx.spreadIn(dir)
		} else if move.GetChecking() {
			return tx.Checked(move.To, refusal == nil)
		}
		return tx.SpreadVolume()
	})
	return refusal
}

func (m *model) change() (err error) {
	c, dir, top, either := m.client, pick(m, m.dirs), pick(m, m.tops), pick(m, slices.Concat(m.dirs, m.files))
	switch roll := m.dice.IntN(100); {
	case roll < 18 || len(m.files) == 0:
		_, err = send(c, (*Tx).Create, &wire.CreateRequest{Parent: dir, Name: m.name(), Uid: m.dice.Uint32N(3), Mode: pick(m, []uint32{syscall.S_IFDIR, syscall.S_IFREG, syscall.S_IFREG})})
	case roll < 21:
		_, err = send(c, (*Tx).Link, &wire.LinkRequest{Inode: pick(m, m.files), Parent: dir, Name: m.name()})
	case roll < 33:
		_, err = send(c, (*Tx).Remove, &wire.RemoveRequest{Parent: dir, Name: m.name(), Directory: m.dice.IntN(3) == 0})
	case roll < 45:
		_, err = send(c, (*Tx).Rename, &wire.RenameRequest{Parent: dir, Name: m.name(), NewParent: pick(m, m.dirs), NewName: m.name(), Exchange: m.dice.IntN(4) == 0})
	case roll < 62:
		m.write(pick(m, m.files))
	case roll < 64:
		g, _ := m.acquire(pick(m, m.files), 0, false)
		_, err = send(c, (*Tx).Clone, &wire.CloneRequest{Inode: g.Inode, Grant: g.Grant, Source: pick(m, m.files), Offset: 2, Length: 20})
		m.must(m.commit(g, &wire.CommitRequest{Release: true}))
	case roll < 69:
		x := &wire.Xattr{Name: m.name(), Value: m.name()}
		_, err = send(c, (*Tx).SetXattr, &wire.SetXattrRequest{Inode: either, Xattr: x, Remove: m.dice.IntN(3) == 0})
	case roll < 71:
		_, err = send(c, (*Tx).SetAttr, &wire.SetAttrRequest{Inode: either, Change: &wire.AttrChange{Uid: new(m.dice.Uint32N(3))}})
	case roll < 76:
		_, err = send(c, (*Tx).CreateSnapshot, &wire.SnapshotRequest{Inode: top, Name: m.name()})
	case roll < 79:
		_, err = send(c, (*Tx).DeleteSnapshot, &wire.SnapshotRequest{Inode: top, Name: m.name()})
	case roll < 81:
		_, err = send(c, (*Tx).CreateVolume, &wire.VolumeRequest{Inode: dir, Change: &wire.VolumeChange{UndoSeconds: new(int64(100))}})
	case roll < 82:
		m.deleteSnapshots(top)
		_, err = send(c, (*Tx).RemoveVolume, &wire.VolumeRequest{Inode: top})
	case roll < 86:
		m.once(func(tx *Tx) error { return tx.Tend(ids.Volume(must(tx.view.volumeOf(top)).Id), true) })
	case roll < 89:
		m.compact()
	case roll < 91:
		m.tidy()
	case roll < 95:
		m.once((*Tx).ReleaseSnapshots)
	default:
		err = m.moveOn()
	}
	return err
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (c client) deleteSnapshots(top uint64) {
	var all *wire.SnapshotsReply
	c.look(func(v View) { all = must(v.ListSnapshots(&wire.SnapshotsRequest{Inode: top})) })
	for _, s := range all.Snapshots {
		must(send(c, (*Tx).DeleteSnapshot, &wire.SnapshotRequest{Inode: top, Name: s.Name}))
	}
}

func (c client) setVolume(top uint64, change *wire.VolumeChange) {
	must(send(c, (*Tx).SetVolume, &wire.VolumeRequest{Inode: top, Change: change}))
}

func TestEverySnapshotMatchesItsCopy(t *testing.T) {
	for seed := range uint64(*seeds) {
		m := &model{client: newLedger(t).connect(), dice: rand.New(rand.NewPCG(seed, 0)), blocks: map[uint64][]uint32{}, copies: map[uint64]map[string]item{}}
		m.setVolume(root, &wire.VolumeChange{UndoSeconds: new(int64(100))})
		compared := 0
		for step := range 700 {
			if m.survey(); step%50 == 49 {
				m.compare()
				compared += len(m.copies)
			}
			if step == 300 { // as after a restore from a backup
				m.once(func(tx *Tx) error {
					tx.editTotals().LastInode = 1<<50 + 1<<20
					return nil
				})
			}
			if err := m.change(); errs.KindOf(err) == errs.Internal || errs.KindOf(err) == errs.Corrupt {
				t.Fatal(err)
			}
		}
		if m.empty(); compared < 20 {
			t.Errorf("only %d snapshots were compared", compared)
		}
	}
}

// empty deletes everything, and checks that nothing is left of it.
func (m *model) empty() {
	finishMove := func() {
		for m.totals().Move != nil {
			_ = m.moveOn()
		}
		m.survey()
	}
	finishMove()
	for _, top := range slices.Backward(m.tops) {
		m.deleteSnapshots(top)
		if m.setVolume(top, &wire.VolumeChange{UndoSeconds: new(int64(0))}); top != root {
			must(send(m.client, (*Tx).RemoveVolume, &wire.VolumeRequest{Inode: top}))
			finishMove()
		}
	}
	for _, dir := range slices.Backward(m.dirs) {
		var listing *wire.ReadDirReply
		m.look(func(v View) { listing = must(v.ReadDir(&wire.ReadDirRequest{Inode: dir})) })
		for _, e := range listing.Entries {
			must(send(m.client, (*Tx).Remove, &wire.RemoveRequest{Parent: dir, Name: e.Name, Directory: e.Attr.Mode&syscall.S_IFDIR != 0}))
		}
	}
	m.end()
	m.tidy()
	m.must(m.run((*Tx).ReleaseSnapshots))
	var due []ids.Volume
	m.look(func(v View) { due = v.Due(new(wire.Time).Value(), true) })
	for _, id := range due {
		m.must(m.run(func(tx *Tx) error { return tx.Tend(id, true) }))
	}
	m.audit()
	var left []string
	for _, w := range m.dump() {
		if table := Table(w.Key[0]); table != xattrTable {
			left = append(left, descriptions[table].name)
		}
	}
	if diff := cmp.Diff([]string{"feature-level", "user-usage", "volume", "inode", "totals"}, left); diff != "" {
		m.Fatalf("keys left (-want +got):\n%s", diff)
	}
}
