package journal_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/journal/internal/protocol"
)

// vigil is a leader, a, and a standby, b, that listens for its silence.
type vigil struct {
	*cluster
	a, b *journal.Quorum
	// election is what a beats under.
	election atomic.Uint64
}

func keepVigil(t *testing.T, test func(*vigil)) {
	t.Helper()
	simulate(t, 3, func(c *cluster) {
		v := &vigil{cluster: c, a: c.connect("a"), b: c.connect("b")}
		v.election.Store(1)
		v.beat(v.a, "a", func() ids.Election { return ids.Election(v.election.Load()) })
		v.lead(v.a, journal.LeadOptions{})
		time.Sleep(2 * time.Second)
		test(v)
	})
}

func (v *vigil) beat(q *journal.Quorum, name ids.Node, election func() ids.Election) {
	var beating sync.WaitGroup
	beating.Go(func() { q.Beat(v.Context(), name, election) })
	v.Cleanup(beating.Wait)
}

// silence runs faults, and returns after how long q found leader silent; zero for never.
func (v *vigil) silence(q *journal.Quorum, leader ids.Node, election ids.Election, faults func()) (after time.Duration) {
	ctx, cancel := context.WithCancel(v.Context())
	var asking sync.WaitGroup
	began := time.Now()
	asking.Go(func() {
		if q.AwaitSilence(ctx, leader, election) == nil {
			after = time.Since(began)
		}
	})
	faults()
	time.Sleep(3 * time.Second)
	cancel()
	asking.Wait()
	return after
}

func TestAMajorityThatHasLostTheLeaderSaysSoInTime(t *testing.T) {
	for name, fault := range map[string]func(*vigil){
		"cut off":             func(v *vigil) { v.net.Partition("a", "j0", "j1", "j2") },
		"left with one":       func(v *vigil) { v.net.Cut("a", "j0"); v.net.Cut("a", "j2") },
		"lost with its third": func(v *vigil) { v.net.Partition("a", "j1", "j2"); v.net.Partition("j0", "b") },
	} {
		t.Run(name, func(t *testing.T) {
			keepVigil(t, func(v *vigil) {
				// The silence is counted from the last beat.
				if after := v.silence(v.b, "a", 1, func() { fault(v) }); after < 400*time.Millisecond-protocol.BeatEvery || after > 425*time.Millisecond {
					t.Errorf("the silence was found after %v", after)
				}
			})
		})
	}
}

func TestWhatIsNoSilence(t *testing.T) {
	each := func(do func(node string)) {
		for i := range 3 {
			do(host(i))
		}
	}
	cutOff := func(v *vigil) { v.net.Partition("a", "j0", "j1", "j2") }
	for name, fault := range map[string]func(*vigil){
		"one node's":            func(v *vigil) { v.net.Partition("a", "j0") },
		"one, with one away":    func(v *vigil) { v.net.Partition("a", "j0"); v.stop(1) },
		"the standby's own":     func(v *vigil) { v.net.Partition("b", "a", "j0", "j1", "j2") },
		"stalled disks":         func(v *vigil) { v.stallDisk(0); v.stallDisk(1); v.stallDisk(2) },
		"under another grant":   func(v *vigil) { v.election.Store(2); time.Sleep(time.Second); cutOff(v) },
		"of one that withdrew":  func(v *vigil) { v.election.Store(0); time.Sleep(time.Second); cutOff(v) },
		"of one never heard":    func(v *vigil) { cutOff(v); v.stop(0, 1, 2); v.start(0, 1, 2) },
		"of two nodes in turns": func(v *vigil) { v.net.Cut("a", "j0"); time.Sleep(time.Second); v.net.Heal(); v.net.Cut("a", "j1") },
		"sudden distance": func(v *vigil) {
			each(func(j string) { v.net.Delay("a", j, 200*time.Millisecond); v.net.Delay(j, "a", 200*time.Millisecond) })
		},
		"a pause that all share": func(v *vigil) {
			for pause := 300 * time.Millisecond; pause < 3*time.Second; pause += 330 * time.Millisecond {
				each(func(j string) { v.net.Partition(j, "a", "b") })
				time.Sleep(pause)
				each(func(j string) { v.net.Mend(j, "b"); v.net.Mend("b", j) })
				time.Sleep(150 * time.Millisecond) // the leader is the last to come back
				v.net.Heal()
				time.Sleep(200 * time.Millisecond)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			keepVigil(t, func(v *vigil) {
				if after := v.silence(v.b, "a", 1, func() { fault(v) }); after != 0 {
					t.Errorf("a silence was found after %v", after)
				}
			})
		})
	}
}

func TestOnlyAFalseAlarmIsFollowedByABackOff(t *testing.T) {
	for _, comesBack := range []bool{false, true} {
		keepVigil(t, func(v *vigil) {
			v.net.Partition("a", "j0", "j1", "j2")
			v.must(v.b.AwaitSilence(v.briefly(), "a", 1))
			v.beat(v.b, "b", func() ids.Election { return 2 })
			v.lead(v.b, journal.LeadOptions{})
			if time.Sleep(400 * time.Millisecond); comesBack {
				v.net.Heal()
			}
			time.Sleep(600 * time.Millisecond)
			v.net.Heal()
			cutOff := func() time.Duration {
				defer v.net.Heal()
				return v.silence(v.a, "b", 2, func() { v.net.Partition("b", "j0", "j1", "j2") })
			}
			if after := cutOff(); comesBack != (after == 0) {
				t.Errorf("the old leader came back: %v; the new one was found silent after %v", comesBack, after)
			}
			time.Sleep(30 * time.Second)
			if after := cutOff(); after == 0 || after > 425*time.Millisecond {
				t.Errorf("after the back-off, a silence was found after %v", after)
			}
		})
	}
}

func TestANewLeaderHasItsFirstSecond(t *testing.T) {
	keepVigil(t, func(v *vigil) {
		v.beat(v.b, "b", func() ids.Election { return 2 })
		v.lead(v.b, journal.LeadOptions{})
		time.Sleep(200 * time.Millisecond)
		if after := v.silence(v.a, "b", 2, func() { v.net.Partition("b", "j0", "j1", "j2") }); after < 700*time.Millisecond {
			t.Errorf("it was found silent after %v", after)
		}
	})
}

func TestBriefLossesOfTheMajorityAreCounted(t *testing.T) {
	keepVigil(t, func(v *vigil) {
		for want, lost := range [][]string{{"j0"}, {"j0", "j1"}, {"j0", "j1", "j2"}} {
			v.net.Partition("b", lost...)
			time.Sleep(600 * time.Millisecond)
			v.must(v.b.Reachable())
			v.net.Heal()
			if time.Sleep(time.Second); v.b.Lapses() != uint64(want) {
				t.Errorf("after losing %v there are %d lapses, not %d", lost, v.b.Lapses(), want)
			}
		}
	})
}
