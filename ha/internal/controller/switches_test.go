package controller_test

import (
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func preferSecond(ha *config.HA) { ha.Preferred = "nn2" }

func TestThePreferredNameNodeTakesOverOnceSteady(t *testing.T) {
	for _, restart := range []bool{true, false} {
		storyWith(t, 2, func(ha *config.HA) { ha.Preferred, ha.RestartBackup = "nn2", &restart }, func(c *cluster) {
			c.after(c.cfg.HA.FailbackDelay.Duration - 2*time.Second)
			c.wantUndisturbed()
			c.after(3 * time.Second)
			c.wantActive("nn2")
			if retired := c.nodes["nn1"].Retired.Load(); retired == restart {
				c.Errorf("with restart-backup %v, retired is %v", restart, retired)
			}
		})
	}
}

func TestAFlappingNameNodeDoesNotTakeOver(t *testing.T) {
	for name, flap := range map[string]func(*cluster){
		"unwell": func(c *cluster) {
			c.nodes["nn2"].SetProblem("its disk is stuck")
			c.after(time.Millisecond)
			c.nodes["nn2"].SetProblem("")
		},
		"out of touch": func(c *cluster) { c.nodes["nn2"].Change(func(s *wire.NameNodeState) { s.Lapses++ }) },
		"restarting": func(c *cluster) {
			c.kill("nn2")
			c.startNameNode("nn2")
		},
	} {
		t.Run(name, func(t *testing.T) {
			storyWith(t, 2, preferSecond, func(c *cluster) {
				for range 5 {
					c.after(c.cfg.HA.FailbackDelay.Duration * 3 / 4)
					flap(c)
				}
				c.wantUndisturbed()
				c.after(c.cfg.HA.FailbackDelay.Duration + time.Second)
				c.wantActive("nn2")
			})
		})
	}
}

func TestThePreferredNameNodeCatchesUpFirst(t *testing.T) {
	storyWith(t, 2, preferSecond, func(c *cluster) {
		c.nodes["nn1"].Txid.Store(100)
		c.after(3 * c.cfg.HA.FailbackDelay.Duration)
		c.wantUndisturbed()
		c.nodes["nn2"].Txid.Store(100)
		c.after(2 * time.Second)
		c.wantActive("nn2")
	})
}

func TestWithoutFailbackThePreferredNameNodeOnlyWinsElections(t *testing.T) {
	storyWith(t, 3, func(ha *config.HA) { ha.Preferred, ha.AllowFailback = "nn3", new(false) }, func(c *cluster) {
		c.after(3 * c.cfg.HA.FailbackDelay.Duration)
		c.wantUndisturbed()
		c.kill("nn1")
		c.after(time.Second)
		c.wantActive("nn3")
	})
}

func TestAShutDownActiveIsWaitedFor(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.nodes["nn1"].Change(func(s *wire.NameNodeState) { s.ShuttingDown = true })
		c.after(0)
		c.kill("nn1")
		c.after(time.Minute)
		c.wantActive()
		c.startNameNode("nn1")
		c.after(time.Second)
		c.wantActive("nn1")
	})
}
