package metadata

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestAFullNameNodeRefusesOnlyOnFreshNewsOfTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		since := time.Now()
		expect := func(full bool, asked time.Duration, want bool) {
			t.Helper()
			peer := &answer{&wire.NodeStatus{Full: full}, since.Add(asked), true}
			if got := mayHaveRoom(since, func(test func(*answer) bool) bool { return test(peer) }); got != want {
				t.Errorf("after %v, with full=%v asked at %v: %v", time.Since(since), full, asked, got)
			}
		}
		time.Sleep(peersHeard / 2)
		expect(true, -time.Second, true)
		expect(true, time.Millisecond, false)
		time.Sleep(peersHeard)
		expect(true, -time.Second, false)
		expect(false, time.Millisecond, true)
	})
}
