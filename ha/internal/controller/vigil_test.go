package controller_test

import (
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestALockIsTakenFromAHolderThatTheJournalHasLost(t *testing.T) {
	story(t, 3, func(c *cluster) {
		c.crashZKFC("nn1")
		c.nodes["nn1"].SetFrozen(true)
		c.nodes["nn2"].Suspect("nn1", 1)
		c.after(10 * time.Millisecond)
		c.wantState("nn2", 2, "nn2")
		// Another's word about the grant that is over deposes nobody.
		c.nodes["nn3"].Suspect("nn1", 1)
		c.nodes["nn1"].SetFrozen(false)
		c.after(5 * time.Second)
		c.wantActive("nn2")
		c.wantState("nn2", 2, "nn2")
	})
}

func TestSuspicionIsNotActedOn(t *testing.T) {
	for name, unless := range map[string]func(*cluster){
		"by one that is unhealthy": func(c *cluster) { c.nodes["nn2"].SetProblem("its disk is full") },
		"with no election":         func(c *cluster) { c.election.Disconnect("nn2") },
		"if the word is old":       func(c *cluster) { c.nodes["nn2"].AgeVerdicts(time.Second) },
		"against one that rests":   func(c *cluster) { c.nodes["nn1"].Change(func(s *wire.NameNodeState) { s.ShuttingDown = true }) },
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 2, func(c *cluster) {
				unless(c)
				c.after(time.Millisecond)
				c.nodes["nn2"].Suspect("nn1", 1)
				c.after(time.Second)
				c.wantUndisturbed()
				// Nor later, once it is no longer true.
				c.nodes["nn2"].Suspect("", 0)
				c.after(400 * time.Millisecond)
				c.nodes["nn2"].SetProblem("")
				c.election.Disconnect()
				c.after(time.Second)
				c.wantUndisturbed()
			})
		})
	}
}

func TestFencingThatCanKillKeepsTheLongTimeout(t *testing.T) {
	story(t, 2, func(c *cluster) {
		c.nodes["nn2"].Suspect("nn1", 1)
		c.after(5 * time.Second)
		c.wantUndisturbed()
		c.wantState("nn1", 1, "nn1")
	}, "sshfence", "epoch")
}
