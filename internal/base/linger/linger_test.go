package linger

import (
	"os"
	"testing"
	"time"
)

func TestALookoutMostlyStopsWhileLookingDoesNotPay(t *testing.T) {
	var l Lookout
	waits := func(count int, found bool, want int) {
		t.Helper()
		looks := 0
		for range count {
			l.try(func() bool {
				looks++
				l.try(func() bool { t.Error("two look at once"); return false })
				return found
			})
		}
		if looks != want {
			t.Fatalf("%d of %d waits looked, not %d", looks, count, want)
		}
	}
	waits(10*retryEvery, false, 10)
	waits(retryEvery+100, true, 101)
	waits(retryEvery, false, maxCredit/missCost)
}

func TestLookingFindsOnlyWhatCanBeRead(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = r.Close() }()
	if readableWithin(int(r.Fd()), time.Millisecond) {
		t.Error("an empty pipe can be read")
	}
	if err := w.Close(); err != nil || !readableWithin(int(r.Fd()), time.Minute) {
		t.Errorf("the end of a pipe was not seen: %v", err)
	}
}
