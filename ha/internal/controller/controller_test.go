package controller_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// failingFence fails without running anything: it has no key.
const failingFence = "sshfence"

func TestCrashIsFollowedWithNoDelay(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.kill("nn1")
		c.after(0)
		c.wantActive("nn2")
		c.wantState("nn2", 2, "nn2")
		c.wantProblem("nn1", "SERVICE_NOT_RESPONDING")
		c.wantProblem("nn2", "")

		c.startNameNode("nn1")
		c.after(time.Second)
		c.wantActive("nn2")
		c.kill("nn2")
		c.after(0)
		c.wantActive("nn1")
	})
}

func TestFrozenActiveIsReplacedAndDemotedOnWaking(t *testing.T) {
	story(t, 2, func(c *cluster) {
		// It has just answered, so the whole of a hold, the timeout and the request to step down go by.
		c.nodes["nn1"].SetFrozen(true)
		c.after(1500 * time.Millisecond)
		c.wantActive("nn1")
		c.after(50 * time.Millisecond)
		c.wantActive("nn1", "nn2")
		c.nodes["nn1"].SetFrozen(false)
		c.after(50 * time.Millisecond)
		c.wantActive("nn2")
	})
}

func TestRepeatedShortStallsCauseNoFailover(t *testing.T) {
	story(t, 2, func(c *cluster) {
		for range 30 {
			c.nodes["nn1"].SetFrozen(true)
			c.after(1100 * time.Millisecond)
			c.nodes["nn1"].SetFrozen(false)
			c.after(10 * time.Millisecond)
		}
		c.wantState("nn1", 1, "nn1")
	})
}

func TestUnhealthyActiveIsAskedToStepDown(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.nodes["nn1"].SetProblem("its disk is full")
		c.after(0)
		c.wantActive("nn2")
		c.wantProblem("nn1", "SERVICE_UNHEALTHY: its disk is full")
	}, failingFence)
}

func TestUnhealthyActiveWithNoSuccessorStaysActive(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.nodes["nn2"].SetProblem("no journal majority")
		c.after(0)
		c.nodes["nn1"].SetProblem("no journal majority")
		c.after(5 * time.Second)
		c.wantState("", 1, "nn1")
		c.nodes["nn1"].SetProblem("")
		c.after(0)
		c.wantState("nn1", 2, "nn1")
		c.wantUndisturbed()
	})
}

func TestOnlyACleanStepDownRemovesTheBreadcrumb(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.stopZKFC["nn2"]()
		c.nodes["nn1"].Change(func(s *wire.NameNodeState) { s.Leading, s.Active, s.Problem = false, false, "it is stopping" })
		c.after(0)
		c.wantState("", 1, "")
		c.kill("nn1")
		c.startZKFC("nn2")
		c.after(0)
		c.wantActive("nn2")
	}, failingFence)
}

func TestNobodyIsPromotedUnlessFencingSucceeds(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.kill("nn1")
		for range 10 {
			c.after(700 * time.Millisecond)
			c.wantActive()
			c.wantProblem("nn2", "cannot fence nn1 (sshfence: it needs a key")
		}
		c.startNameNode("nn1")
		c.after(2 * time.Second)
		if len(c.active()) != 1 {
			c.Fatalf("active: %v", c.active())
		}
		c.wantProblem("nn2", "")
	}, failingFence)
}

func TestBreadcrumbOfARemovedNameNode(t *testing.T) {
	for method, problem := range map[string]string{"epoch": "", failingFence: `cannot fence "gone"`} {
		story(t, 1, func(c *cluster) {
			c.election.Set(election.State{Number: 5, Breadcrumb: "gone"})
			c.after(time.Second)
			c.wantProblem("nn1", problem)
		}, method)
	}
}

func TestLostHostIsReplacedSoonAfterItsLockLapses(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.net.Partition("nn1", "nn2")
		c.election.Disconnect("nn1")
		c.after(2 * time.Second)
		c.wantActive("nn1")
		c.election.Expire()
		c.after(100 * time.Millisecond)
		c.wantActive("nn1", "nn2")

		// Its ZKFC still knows nothing, so it falls to the holder to demote it.
		c.net.Heal()
		c.after(time.Second)
		c.wantActive("nn2")
		c.election.Disconnect()
		c.after(time.Second)
		c.wantState("nn2", 2, "nn2")
	})
}

func TestLosingTheElectionServiceDemotesNobody(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.election.Disconnect("nn1", "nn2")
		c.election.Expire()
		c.after(10 * time.Second)
		c.wantProblem("nn1", "out of reach")
		c.election.Disconnect("nn1") // the standby's ZKFC is back first
		c.after(500 * time.Millisecond)
		c.election.Disconnect()
		c.after(5 * time.Second)
		c.wantState("nn1", 2, "nn1")
		c.wantUndisturbed()
	})
}

func TestNoPromotionWithoutTheElectionService(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.election.Disconnect("nn1", "nn2")
		c.kill("nn1")
		c.startNameNode("nn1")
		c.after(10 * time.Second)
		c.wantActive()
	})
}

func TestRestartedZKFCTakesOverItsLock(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.crashZKFC("nn1")
		c.startZKFC("nn1")
		c.after(0)
		c.wantState("nn1", 2, "nn1")

		c.stopZKFC["nn1"]()
		c.wantState("", 2, "nn1")
		c.after(500 * time.Millisecond)
		c.startZKFC("nn1")
		c.after(5 * time.Second)
		c.wantState("nn1", 3, "nn1")
		c.wantUndisturbed()
	})
}

func TestRestartedZKFCFreesTheLockOfADeadNameNode(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.crashZKFC("nn1")
		c.kill("nn1")
		c.startZKFC("nn1")
		c.after(0)
		c.wantActive("nn2")
	})
}

func TestActiveWithNoZKFCIsReplaced(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.stopZKFC["nn1"]()
		c.after(time.Second)
		c.wantActive("nn2")
	}, failingFence)
}

func TestFailedPromotionGivesOthersTheirTurn(t *testing.T) {
	story(t, 3, func(c *cluster) {
		c.nodes["nn2"].RefusePromotion(errs.Fenced.Errorf("recovery failed"))
		c.nodes["nn3"].SetProblem("busy")
		c.after(0)
		c.kill("nn1")
		c.after(300 * time.Millisecond)
		c.wantProblem("nn2", "recovery failed")
		c.nodes["nn3"].SetProblem("")
		c.after(0)
		c.wantActive("nn3")
	})
}

func TestNumbersRiseAfterTheElectionIsWiped(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.stopZKFC["nn1"]()
		c.stopZKFC["nn2"]()
		c.must(c.transition("nn1", true, 40))
		c.election.Set(election.State{})
		c.net.Delay("nn1", "nn2", 20*time.Millisecond) // nn2 wins before it hears of 40
		c.startZKFC("nn2")
		c.after(3 * time.Second)
		c.wantActive("nn2")
		c.wantState("nn2", 41, "nn2")
	})
}

func TestManualTransitionsAreUndone(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.must(c.transition("nn1", false, 10))
		c.must(c.transition("nn2", true, 10))
		c.after(time.Second)
		c.wantActive("nn1")
		c.wantState("nn1", 11, "nn1")
	})
}

func TestDelayedTransitionsAreRefused(t *testing.T) {
	story(t, 3, func(c *cluster) {
		c.must(c.handOver("nn2"))
		c.after(time.Second)
		for name, active := range map[ids.Node]bool{"nn1": true, "nn2": false, "nn3": true} {
			if err := c.transition(name, active, 1); !errors.Is(err, errs.Fenced) {
				c.Errorf("%s: %v", name, err)
			}
		}
	})
}

func TestHandoverGoesToTheNamedStandby(t *testing.T) {
	story(t, 3, func(c *cluster) {
		start := time.Now()
		for i, to := range []ids.Node{"nn3", "nn2", "nn1", "nn3"} {
			c.must(c.handOver(to))
			c.wantActive(to)
			c.after(0)
			c.wantState(to, ids.Election(i+2), to)
		}
		if took := time.Since(start); took != 0 {
			c.Fatalf("the handovers slept for %s", took)
		}
		c.must(c.handOver("nn3"))
		c.after(5 * time.Second)
		c.wantState("nn3", 5, "nn3")
	}, failingFence)
}

func TestHandoverToANameNodeThatHasJustStarted(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.kill("nn2")
		c.after(10 * time.Millisecond)
		c.startNameNode("nn2")
		c.must(c.handOver("nn2"))
	})
}

func TestHandoverThatCannotWork(t *testing.T) {
	story(t, 2, func(c *cluster) {
		wantRefusal := func(why string) {
			c.Helper()
			c.after(0)
			if err := c.handOver("nn2"); err == nil || !strings.Contains(err.Error(), why) {
				c.Fatalf("got %v, want %q", err, why)
			}
		}
		c.nodes["nn2"].SetProblem("its disk is full")
		wantRefusal("its disk is full")
		c.election.Disconnect("nn2")
		c.nodes["nn2"].SetProblem("")
		wantRefusal("out of reach")
		c.election.Disconnect()
		c.after(time.Second)
		c.wantUndisturbed()

		c.nodes["nn2"].RefusePromotion(errors.New("recovery failed"))
		wantRefusal("recovery failed")
		c.after(0)
		c.wantActive("nn1")
	})
}

func TestRivalHandoversEnd(t *testing.T) {
	story(t, 3, func(c *cluster) {
		c.net.Delay("nn2", "nn1", 10*time.Millisecond)
		c.net.Delay("nn3", "nn1", 10*time.Millisecond)
		results := make([]error, 2)
		var asking sync.WaitGroup
		asking.Go(func() { results[0] = c.handOver("nn2") })
		c.after(time.Millisecond)
		results[1] = c.handOver("nn3")
		asking.Wait()
		if !errors.Is(results[0], errs.Busy) || results[1] != nil {
			c.Fatal(results)
		}
		c.wantActive("nn3")
	})
}

// After any run of faults, the holder's NameNode ends up the only active one and stays so.
var seeds = flag.Uint64("seeds", 20, "how many random stories to run")

func TestRandomFaultsSettle(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			story(t, 3, func(c *cluster) {
				luck := rand.New(rand.NewPCG(seed, 0))
				for range 25 {
					c.injure(luck)
					time.Sleep(time.Duration(luck.IntN(1<<luck.IntN(12))) * time.Millisecond)
				}
				c.net.Heal()
				c.election.Disconnect()
				for _, n := range c.nodes {
					n.SetFrozen(false)
					n.SetProblem("")
				}
				c.after(3 * time.Second)
				settled := c.election.State()
				c.wantActive(settled.Holder)
				c.after(2 * time.Second)
				c.wantState(settled.Holder, settled.Number, settled.Holder)
			})
		})
	}
}

func (c *cluster) injure(luck *rand.Rand) {
	pick := func() ids.Node { return c.cfg.NameNodes[luck.IntN(len(c.cfg.NameNodes))].Name }
	name := pick()
	faults := []func(){
		func() { c.kill(name); c.startNameNode(name) },
		func() { c.crashZKFC(name); c.startZKFC(name) },
		func() { c.nodes[name].SetFrozen(luck.IntN(2) == 0) },
		func() { c.nodes[name].SetProblem([]string{"", "ill"}[luck.IntN(2)]) },
		func() { c.net.Cut(string(name), string(pick())) },
		func() { c.net.Delay(string(name), string(pick()), 70*time.Millisecond) },
		func() { c.election.Disconnect(name) },
		func() { c.election.Set(election.State{}) },
		c.election.Expire,
		c.net.Heal,
	}
	faults[luck.IntN(len(faults))]()
}
