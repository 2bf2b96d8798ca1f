package pages

import "testing"

func TestPageSizes(t *testing.T) {
	b := NewBudget(1)
	for asked, want := range map[int]int{0: MinSize, MinSize: MinSize, MinSize + 1: 2 * MinSize, 5 * MinSize: 8 * MinSize, MaxSize: MaxSize, 9 * MaxSize: MaxSize} {
		p := b.Get(asked)
		if len(p.Bytes) != want || b.Used() != int64(want) {
			t.Errorf("for %d got a page of %d, counted as %d; want %d", asked, len(p.Bytes), b.Used(), want)
		}
		b.Put(p)
	}
}

func TestWaitersWakeOnlyBelowTheCap(t *testing.T) {
	b := NewBudget(2 * MinSize)
	first := b.Get(1)
	if b.Full() != nil || !b.HalfFull() {
		t.Fatal("one page of two should be half full, and no more")
	}
	second, third := b.Get(1), b.Get(1)
	room := b.Full()
	for i, p := range []*Page{first, second, third} {
		b.Put(p)
		woken := false
		select {
		case <-room:
			woken = true
		default:
		}
		if woken != (i > 0) {
			t.Errorf("with %d pages on loan, woken is %t", 2-i, woken)
		}
	}
}
