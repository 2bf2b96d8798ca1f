package active

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestUndoYieldsOnlyToAShortageThatLastsOrRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pause = 8 * time.Second
		var y yielding
		expect := func(what string, after time.Duration, short, want bool) {
			t.Helper()
			time.Sleep(after)
			if got := y.due(short, pause); got != want {
				t.Errorf("%s: due is %t", what, got)
			}
		}
		expect("as the term begins", 0, true, false)
		expect("when all have reported", pause-1, false, false)
		expect("a new shortage", pause-1, true, false)
		expect("one that has lasted", 1, true, true)
		y.yielded = time.Now()
		expect("while room returns", pause/8, true, false)
		y.refused = time.Now()
		expect("for a writer", 0, false, true)
	})
}
