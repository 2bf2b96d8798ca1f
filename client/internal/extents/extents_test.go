package extents

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnlyWhatAReplyCoversIsKnown(t *testing.T) {
	for until, want := range map[int64][]ranges.Span{50: {{From: 0, To: 10}, {From: 50, To: 200}}, 100: {{From: 0, To: 10}}} {
		var m Map
		if err := m.Learn(10, &wire.ExtentsReply{Attr: &wire.Attr{Size: 100}, Until: until}); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, m.Cover(ranges.Span{To: 200}, nil, func(Extent) {})); diff != "" {
			t.Errorf("until %d (-want +got):\n%s", until, diff)
		}
	}
}

func TestAnExtentWithoutBytesIsNeverAHole(t *testing.T) {
	for _, e := range []*wire.Extent{{Length: 5, Block: 7}, {Length: 5}, {Length: 5, Inline: []byte("abc")}} {
		var m Map
		err := m.Learn(0, &wire.ExtentsReply{Attr: &wire.Attr{Size: 5}, Until: 5, Extents: []*wire.Extent{e}})
		if !errors.Is(err, errs.Corrupt) || m.Len() != 0 {
			t.Errorf("%v gave %v and %d ranges", e, err, m.Len())
		}
	}
}

func TestCommitsKeepEachByteAtItsPlaceInItsBlock(t *testing.T) {
	const size = 200
	type place struct {
		Block  uint64
		Offset int64
	}
	dice, named := rand.New(rand.NewPCG(1, 0)), map[uint64]*wire.Block{1: {Id: 1}, 2: {Id: 2}}
	var m Map
	want := make([]place, size)
	for step := range 2000 {
		commit, at := &wire.CommitRequest{}, dice.Int64N(size)
		if step%50 == 0 {
			commit.Truncate = new(dice.Int64N(size))
			clear(want[*commit.Truncate:])
		}
		e := &wire.Extent{Offset: at, Length: 1 + dice.Int64N(min(size-at, 20)), Block: dice.Uint64N(3), BlockOffset: at + dice.Int64N(2)}
		commit.Extents = []*wire.Extent{e}
		m.Apply(commit, named)
		for i := range e.Length {
			if want[at+i] = (place{}); !e.Hole() {
				want[at+i] = place{e.Block, e.BlockOffset + i}
			}
		}
		got := make([]place, size)
		for e := range m.Within(ranges.Span{To: size}) {
			for i := int64(0); i < e.Len() && !e.Value.Hole(); i++ {
				got[e.From+i] = place{e.Value.Block.Id, e.Value.Offset + i}
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("step %d (-want +got):\n%s", step, cmp.Diff(want, got))
		}
	}
}

func TestReadFillsHolesAndInlineBytes(t *testing.T) {
	var m Map
	m.Apply(&wire.CommitRequest{Truncate: new(int64(0)), Extents: []*wire.Extent{{Offset: 2, Length: 6, Inline: []byte("abcdef")}, {Offset: 5, Length: 1}}}, nil)
	p := bytes.Repeat([]byte("?"), 7)
	failures := Read(t.Context(), nil, p, 3, slices.Collect(m.Within(ranges.Span{From: 3, To: 10})))
	if string(p) != "bc\x00ef\x00\x00" || failures != nil {
		t.Errorf("read %q, with failures %v", p, failures)
	}
}
