package blockmap_test

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
)

func TestLateHeartbeatsAreAwaitedBeforeABlockGetsFewerCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock stopwatch.Stopwatch
		m := blockmap.New(config.Default(), &clock, slog.New(slog.DiscardHandler))
		beat := func(d time.Duration, names ...string) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(step) {
				clock.Wind(step)
				for _, name := range names {
					if _, err := m.Heartbeat(t.Context(), &wire.HeartbeatRequest{Node: name, Reported: true, Free: 1 << 30}); err != nil {
						t.Fatal(err)
					}
				}
			}
		}
		threeCopies := blockmap.Wish{Layout: ids.Layout{Data: 1, Parity: 2}}
		beat(2*time.Second, "a", "b", "c")
		if beat(2*time.Second, "a", "b"); !m.Unsettled(threeCopies) {
			t.Error("a node that has just fallen silent is not awaited")
		}
		if beat(2*time.Second, "a", "b"); m.Unsettled(threeCopies) {
			t.Error("a node that has long been silent is still awaited")
		}
	})
}
