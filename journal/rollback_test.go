package journal_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/journal"
)

// copyFiles copies a stopped node's files, but for one, over those on another disk.
func (c *cluster) copyFiles(from, to *memdisk.Disk, except string) *memdisk.Disk {
	names, err := from.List(dir)
	c.must(err)
	c.must(disk.MakeDir(to, dir))
	for _, name := range names {
		content, err := disk.ReadFile(from, dir+"/"+name)
		if c.must(err); name != except {
			c.must(disk.ReplaceFile(to, dir+"/"+name, content))
		}
	}
	return to
}

// snapshot returns what stops a node and puts its present files back.
func (c *cluster) snapshot(i int) (rollBack func()) {
	c.stop(i)
	old := c.copyFiles(c.disks[i], memdisk.New(), "")
	c.start(i)
	return func() {
		c.stop(i)
		c.disks[i] = old
	}
}

func (c *cluster) awaitDisowned(i int) {
	c.Helper()
	c.await(host(i)+" is found out", func() bool {
		s := c.status(i)
		return !s.Ready && strings.Contains(s.Problem, "old copy")
	})
}

func TestTheWriterFindsAnOldCopyOut(t *testing.T) {
	for _, torn := range []bool{false, true} {
		simulate(t, 3, func(c *cluster) {
			q := c.connect("a")
			w := c.lead(q, journal.LeadOptions{})
			c.commit(w, "copied")
			rollBack := c.snapshot(0)
			c.stop(2)
			c.commit(w, "one", "two")
			time.Sleep(2 * time.Second)
			if rollBack(); torn {
				c.rot(0, "copied")
			}
			c.start(0)
			c.awaitDisowned(0)
			c.wantError(w.Confirm(c.briefly()), context.DeadlineExceeded)
			c.wantUncommitted(w, "three")

			q.Close()
			c.stop(1)
			c.cutPower(0, nil) // it must remember by itself
			c.start(0, 2)
			c.wantNoTakeover("b")
			c.start(1)
			w = c.takeOver("c")
			c.wantHistory(w, "copied", "one", "two", "three")
			c.awaitWhole(0, w.Start())
		})
	}
}

func TestAForgottenPromiseIsFoundOut(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		c.takeOver("a")
		rollBack := c.snapshot(0)
		c.net.Partition("a", "j0", "j1", "j2")
		c.takeOver("b")
		time.Sleep(time.Second)
		c.stop(2)
		time.Sleep(2 * time.Second)
		rollBack()
		c.start(0)
		c.awaitDisowned(0)
	})
}

// loseQuietly leaves every node stopped, and "acknowledged" on j1 alone.
func (c *cluster) loseQuietly(w *journal.Writer, end func()) {
	rollBack := c.snapshot(0)
	c.awaitWhole(0, w.Start())
	c.stop(2)
	c.commit(w, "acknowledged")
	time.Sleep(2 * time.Second)
	end()
	c.cutPower(1, nil)
	rollBack()
}

func TestAnotherNodeFindsAnOldCopyOutThoughItAnswersLast(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		c.loseQuietly(c.lead(q, journal.LeadOptions{}), q.Close)
		c.start(0, 1, 2)
		c.net.Delay("j1", "b", 50*time.Millisecond)
		q = c.connect("b")
		w := c.lead(q, journal.LeadOptions{})
		c.wantHistory(w, "acknowledged")
		c.awaitDisowned(0)
		<-w.Done()
		c.awaitWhole(0, c.lead(q, journal.LeadOptions{Succeeds: w.Epoch()}).Start())
	})
}

// nameNode attaches as a NameNode that has this disk.
func (c *cluster) nameNode(own *memdisk.Disk) *journal.Quorum {
	env := c.env("nn")
	env.Disk, env.Config.NameNodes = own, []config.NameNode{{Name: "nn", Dir: "/"}}
	access := journal.Attach(env)
	c.Cleanup(access.Close)
	q, _, err := access.Take(c.Context())
	c.must(err)
	return q
}

func (c *cluster) wantRefusal(q *journal.Quorum, text string) {
	c.Helper()
	_, err := q.Lead(c.briefly(), journal.LeadOptions{})
	if c.wantError(err, errs.Corrupt); !strings.Contains(err.Error(), text) {
		c.Fatalf("got %v", err)
	}
}

func TestANameNodeRemembersWhatWasCommittedAndTellsOthers(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		own := memdisk.New()
		q := c.nameNode(own)
		c.loseQuietly(c.lead(q, journal.LeadOptions{}), func() { own = own.Crash(nil); q.Close() })
		c.start(0, 2)
		c.wantRefusal(c.nameNode(own), "start j1")
		c.wantRefusal(c.connect("ignorant"), "start j1")
		c.start(1)
		c.wantHistory(c.takeOver("b"), "acknowledged")
	})
}

// These are the manual's steps for when a majority has lost its data.
func TestTheLossOfAMajorityCanBeAccepted(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		own := memdisk.New()
		q := c.nameNode(own)
		w := c.lead(q, journal.LeadOptions{})
		c.commit(w, "kept")
		c.stop(2)
		c.commit(w, "lost")
		q.Close()
		c.stop(0, 1)
		for i := range 2 {
			c.copyFiles(c.disks[2], c.disks[i], disk.IdentityFile)
		}
		c.start(0, 1, 2)
		q = c.nameNode(own)
		c.wantRefusal(q, "to accept the loss")
		q.Close()
		c.stop(0, 1, 2)
		c.must(own.Remove("/witness"))
		for _, d := range c.disks {
			c.must(d.Remove(dir + "/witness"))
		}
		c.start(0, 1, 2)
		w = c.lead(c.nameNode(own), journal.LeadOptions{})
		c.wantHistory(w, "kept")
		for i := range 3 {
			c.awaitWhole(i, w.Start())
		}
	})
}

func TestWhatWasSeenOfAnEarlierJournalDoesNotStopANewOne(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		own := memdisk.New()
		q := c.nameNode(own)
		c.commit(c.lead(q, journal.LeadOptions{AtLeast: 50}), "earlier")
		q.Close()
		c.stop(0, 1, 2)
		for i := range 3 {
			c.wipe(i)
		}
		c.commit(c.takeOver("a"), "restored")
		c.wantHistory(c.lead(c.nameNode(own), journal.LeadOptions{}), "restored")
		c.stop(0)
		c.wantHistory(c.takeOver("b"), "restored")
	})
}
