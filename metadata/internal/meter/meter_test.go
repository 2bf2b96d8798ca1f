package meter

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/ids"
)

func TestAFloodOfNamesNeitherGrowsTheTablesNorHidesTheBusy(t *testing.T) {
	const flood = 8 * maxKeys
	m := New()
	for second := range 2 * window {
		now := m.began.Add(time.Duration(second) * time.Second)
		for i := range flood {
			n := 10 + second*flood + i
			m.Count(now, Work{Client: Client{Session: ids.Session(n)}, User: User{uint32(n), true}, Method: "Lookup", Dir: ids.Inode(n)})
			if i%8 == 7 {
				m.Count(now, Work{Client: Client{Session: 1}, Method: "Create", Dir: 2, Took: time.Millisecond})
			}
		}
	}
	got, span := m.Recent(m.began.Add(2 * window * time.Second))
	const busy = window * flood / 8
	if diff := cmp.Diff(&Tally{Calls: busy, Total: busy * time.Millisecond, Slowest: time.Millisecond}, got.Dirs[2]); diff != "" || span != window*time.Second {
		t.Errorf("over %v: %s", span, diff)
	}
	var sum Tally
	for _, row := range got.Clients {
		sum.Add(*row)
	}
	if most := max(len(got.Clients), len(got.Users), len(got.Dirs)); most > window*(maxKeys+1) || sum != got.Total || sum.Calls != window*flood+busy {
		t.Errorf("a table has %d rows, and the clients add up to %+v of %+v", most, sum, got.Total)
	}
}

func TestWorkOnAFileCountsWhereItWasFound(t *testing.T) {
	m := New()
	m.Count(m.began, Work{Method: "Create", Dir: 2, Inode: 7})
	m.Count(m.began, Work{Inode: 7, Written: 5})
	m.Count(m.began, Work{Inode: 7 + placesKept, Read: 3})
	got, _ := m.Recent(m.began)
	want := []Table[ids.Inode]{{2: {Calls: 1, Written: 5}}, {7 + placesKept: {Read: 3}}}
	if diff := cmp.Diff(want, []Table[ids.Inode]{got.Dirs, got.Inodes}); diff != "" {
		t.Error(diff)
	}
	if later, _ := m.Recent(m.began.Add((window + 1) * time.Second)); later.Total != (Tally{}) {
		t.Errorf("old work is still counted: %+v", later.Total)
	}
}
