package webhdfs

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheQueueIsBoundedInLengthAndInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, began := newQueue(1, 2, time.Minute), time.Now()
		var outcomes [4]chan error
		for i := range outcomes {
			outcomes[i] = make(chan error, 1)
			go func() { outcomes[i] <- q.enter(t.Context()) }()
			synctest.Wait()
		}
		if first, last := <-outcomes[0], <-outcomes[3]; first != nil || last == nil || len(outcomes[1]) > 0 {
			t.Fatalf("the first got %v, and one too many %v", first, last)
		}
		if q.leave(); <-outcomes[1] != nil || time.Since(began) != 0 {
			t.Fatal("the next in line did not get its turn")
		}
		if err := <-outcomes[2]; err == nil || time.Since(began) != time.Minute || len(q.present) != 1 {
			t.Fatalf("the one that never had a turn got %v after %v", err, time.Since(began))
		}
	})
}
