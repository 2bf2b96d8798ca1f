package state

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func (l *ledger) extentsOf(inode uint64, page uint32) (all []*wire.Extent, size int64) {
	l.look(func(v View) {
		for at := int64(0); at < wire.MaxFileSize; {
			reply, err := v.GetExtents(&wire.ExtentsRequest{Inode: inode, Offset: at, Limit: page}, func(*Block) *wire.Block { return nil })
			l.must(err)
			all, at, size = append(all, reply.Extents...), reply.Until, reply.Attr.Size
		}
	})
	return all, size
}

// shelf is a few files, the bytes that they should have, and the DataNodes' bytes.
type shelf struct {
	client
	dice   *rand.Rand
	grants [3]*wire.Lease
	want   [3][]byte
	blocks map[uint64][]byte
	open   *wire.BlockEnd
}

func (s *shelf) put(data []byte) (offset int64) {
	offset = int64(len(s.blocks[s.open.Block]))
	s.blocks[s.open.Block] = append(s.blocks[s.open.Block], data...)
	return offset
}

func (s *shelf) bytesOf(e *wire.Extent) []byte {
	if e.Block == 0 {
		return e.Inline
	}
	return s.blocks[e.Block][e.BlockOffset:][:e.Length]
}

func (s *shelf) resize(f int, size int64) {
	s.want[f] = append(s.want[f], make([]byte, size)...)[:size]
}

func (s *shelf) expect(f int, offset int64, data []byte) {
	s.resize(f, max(int64(len(s.want[f])), offset+int64(len(data))))
	copy(s.want[f][offset:], data)
}

func (s *shelf) write(f int) {
	r := &wire.CommitRequest{Ends: []*wire.BlockEnd{s.open}}
	if s.dice.IntN(5) == 0 {
		r.Truncate = new(s.dice.Int64N(400))
		s.resize(f, *r.Truncate)
	}
	for at := s.dice.Int64N(300); s.dice.IntN(4) > 0; {
		data := make([]byte, 1+s.dice.IntN(40))
		e := &wire.Extent{Offset: at, Length: int64(len(data))}
		r.Extents, at = append(r.Extents, e), e.End()+s.dice.Int64N(3)
		if s.dice.IntN(5) == 0 {
			size := int64(len(s.want[f]))
			clear(s.want[f][min(e.Offset, size):min(e.End(), size)])
			continue
		}
		for i := range data {
			data[i] = byte(s.dice.Uint32())
		}
		if s.expect(f, e.Offset, data); s.dice.IntN(4) == 0 {
			e.Inline = data
		} else {
			e.Block, e.BlockOffset = s.open.Block, s.put(data)
		}
	}
	s.must(s.commit(s.grants[f], r))
}

func (s *shelf) clone(f, source int) {
	r := &wire.CloneRequest{
		Inode: s.grants[f].Inode, Grant: s.grants[f].Grant, Offset: s.dice.Int64N(300),
		Source: s.grants[source].Inode, SourceOffset: s.dice.Int64N(300), Length: s.dice.Int64N(200),
	}
	reply, err := send(s.client, (*Tx).Clone, r)
	if s.must(err); reply.Length > 0 {
		s.expect(f, r.Offset, bytes.Clone(s.want[source][r.SourceOffset:][:reply.Length]))
	}
}

// compact copies a file's extents, which a write then overtakes.
func (s *shelf) compact(f int) {
	r := &wire.SwapRequest{Ends: []*wire.BlockEnd{s.open}}
	extents, _ := s.extentsOf(s.grants[f].Inode, 0)
	for _, e := range extents {
		if e.Block != 0 {
			r.Moves = append(r.Moves, &wire.Move{From: &wire.Reference{Inode: s.grants[f].Inode, Extent: e}, Block: s.open.Block, BlockOffset: s.put(s.bytesOf(e))})
		}
	}
	s.write(f)
	s.clone(f, f)
	s.swap(r, func(*Block) int { return 2 })
}

func (c client) swap(r *wire.SwapRequest, tolerance func(*Block) int) (moved int64) {
	reply, err := send(c, func(tx *Tx, r *wire.SwapRequest) (*wire.SwapReply, error) { return tx.Swap(r, tolerance) }, r)
	c.must(err)
	return reply.Moved
}

func TestFilesMatchAModelOfTheirBytes(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := &shelf{client: newLedger(t).connect(), dice: rand.New(rand.NewPCG(seed, 0)), blocks: map[uint64][]byte{}}
			s.open = s.allocate()
			for f := range s.grants {
				s.grants[f] = s.create(fmt.Sprint(f))
			}
			for step := range 150 {
				switch f := s.dice.IntN(3); s.dice.IntN(10) {
				case 0:
					_, err := send(s.client, (*Tx).Release, &wire.ReleaseRequest{Seal: []uint64{s.open.Block}})
					s.must(err)
					s.open = s.allocate()
				case 1:
					s.must(s.commit(s.grants[f], &wire.CommitRequest{Release: true}))
					s.remove(fmt.Sprint(f))
					s.tidy()
					s.grants[f], s.want[f] = s.create(fmt.Sprint(f)), nil
				case 2:
					s.compact(f)
				case 3, 4:
					s.clone(f, s.dice.IntN(3))
				default:
					s.write(f)
				}
				s.audit()
				for f, g := range s.grants {
					extents, size := s.extentsOf(g.Inode, 1+s.dice.Uint32N(9))
					got := make([]byte, size)
					for _, e := range extents {
						copy(got[e.Offset:], s.bytesOf(e))
					}
					if !bytes.Equal(got, s.want[f]) {
						t.Fatalf("after step %d file %d is\n%x, want\n%x", step, f, got, s.want[f])
					}
				}
			}
		})
	}
}

func TestASwapNeverLowersToleranceOrChangesTimes(t *testing.T) {
	c := newLedger(t).connect()
	grant, source, target := c.create("f"), c.allocate(), c.allocate()
	e := &wire.Extent{Length: 10, Block: source.Block}
	c.must(c.commit(grant, &wire.CommitRequest{Extents: []*wire.Extent{e}, Ends: []*wire.BlockEnd{source}}))
	written := int64(c.store.Applied())
	r := &wire.SwapRequest{Moves: []*wire.Move{{From: &wire.Reference{Inode: grant.Inode, Extent: e}, Block: target.Block}}, Ends: []*wire.BlockEnd{target}}
	for tolerance, want := range []int64{0, 0, 10} {
		if moved := c.swap(r, func(b *Block) int { return map[uint64]int{source.Block: 2, target.Block: tolerance}[b.Id] }); moved != want {
			t.Errorf("moved %d bytes to a block that survives %d losses, want %d", moved, tolerance, want)
		}
	}
	c.look(func(v View) {
		if n, _ := v.Inode(grant.Inode); n.Attr.Mtime.Seconds != written || n.Attr.Ctime.Seconds != written {
			t.Errorf("the swap left %v", n.Attr)
		}
	})
}

func TestBadCommitsChangeNothing(t *testing.T) {
	l := newLedger(t)
	c := l.connect()
	grant, end, foreign := c.create("f"), c.allocate(), l.connect().allocate()
	for name, bad := range map[string]struct {
		want    error
		extents []*wire.Extent
		end     *wire.BlockEnd
	}{
		"overlap":         {errs.Invalid, []*wire.Extent{{Length: 9}, {Offset: 8, Length: 1}}, end},
		"negative":        {errs.Invalid, []*wire.Extent{{Offset: -1, Length: 1}}, end},
		"past any file":   {errs.FileTooBig, []*wire.Extent{{Offset: wire.MaxFileSize, Length: 1}}, end},
		"too much inline": {errs.Invalid, []*wire.Extent{{Length: wire.MaxInline, Inline: make([]byte, wire.MaxInline)}, {Offset: 1 << 20, Length: 1, Inline: []byte{1}}}, end},
		"unsynced bytes":  {errs.Invalid, []*wire.Extent{{Length: 1, Block: end.Block, BlockOffset: end.Length}}, end},
		"half a stripe":   {errs.Invalid, nil, &wire.BlockEnd{Block: end.Block, Generation: end.Generation, Length: 1}},
		"another's block": {errs.Sealed, nil, foreign},
	} {
		t.Log(name)
		c.refused(c.commit(grant, &wire.CommitRequest{Truncate: new(int64(7)), Extents: bad.extents, Ends: []*wire.BlockEnd{bad.end}}), bad.want)
	}
	if extents, size := c.extentsOf(grant.Inode, 0); len(extents) > 0 || size > 0 {
		t.Errorf("the file has size %d and extents %v", size, extents)
	}
	c.audit()
}

// Work on very many extents takes several records, each of which leaves a sound state.
func TestLargeChangesGoInBoundedRecords(t *testing.T) {
	const extents = 9 * wire.MaxBatch
	for name, change := range map[string]func(client, *wire.Lease){
		"punch": func(c client, g *wire.Lease) {
			c.must(c.commit(g, &wire.CommitRequest{Extents: []*wire.Extent{{Length: 2 * extents}}}))
		},
		"truncate and grow": func(c client, g *wire.Lease) {
			c.must(c.commit(g, &wire.CommitRequest{Truncate: new(int64(0))}))
			c.audit()
			c.must(c.commit(g, &wire.CommitRequest{Size: 2 * extents}))
			if left, _ := c.extentsOf(g.Inode, 0); len(left) > 0 {
				c.Errorf("%d truncated extents came back", len(left))
			}
		},
		"remove": func(c client, g *wire.Lease) {
			c.must(c.commit(g, &wire.CommitRequest{Release: true}))
			c.remove("f")
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newLedger(t).connect()
			grant, end := c.create("f"), c.allocate()
			for at := int64(0); at < 2*extents; {
				r := &wire.CommitRequest{Ends: []*wire.BlockEnd{end}}
				for ; len(r.Extents) < wire.MaxBatch; at += 2 {
					r.Extents = append(r.Extents, &wire.Extent{Offset: at, Length: 1, Block: end.Block})
				}
				c.must(c.commit(grant, r))
			}
			c.between = sync.OnceFunc(c.audit)
			change(c, grant)
			c.tidy()
			c.end()
			c.audit()
			c.look(func(v View) {
				if b := v.Block(ids.Block(end.Block)); b != nil || c.largest > requestBudget+wire.MaxBatch {
					t.Errorf("after records of up to %d keys, the block is %v", c.largest, b)
				}
			})
		})
	}
}
