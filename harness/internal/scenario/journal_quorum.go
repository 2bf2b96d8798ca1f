package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Ways in which a majority of JournalNodes can be a false one.
func init() {
	register(rig.Scenario{
		Name:  "journal-voters-edited",
		Story: "Three JournalNodes are edited into five; every daemon ignores that, doctor names it, and nothing is lost.",
		Run:   journalVotersEdited,
	}, rig.Scenario{
		Name:  "journalnode-rolled-back",
		Story: "A JournalNode comes back with an old copy of its disk, under a live writer and after a blackout; it is found out and rebuilt, and nothing is lost.",
		Run:   journalNodeRolledBack,
	}, rig.Scenario{
		Name:  "journal-from-survivor",
		Story: "Two of three JournalNodes lose their disks, and the manual's steps start the journal again from the third.",
		Run:   journalFromSurvivor,
	})
}

func journalVotersEdited(t *rig.T) {
	c := t.Cluster(rig.Options{})
	awaitRoster(t, c)
	jn, writer := c.JournalNodes(), t.StartWriter(c.Mount.Dir, "file")
	c.Reconfigure(c.AbsentJournalNodes("jn4", "jn5"))
	said := c.Steadfs("doctor").Stdout
	t.Expect("doctor-says-why", strings.Contains(said, "this file lists jn4, which is no member"), "doctor says:\n%s", said)
	refused(t, c.Steadfs("journalnode", "--name", "jn4"), "jn4 is no member", "steadfs member add")

	// With three of five voters away, the journal would stop.
	c.KillAll(append(jn, c.Standby())...)
	c.Heal()
	jn[0].Kill()
	c.Active().Kill()
	finishWriter(t, c, writer)
}

func journalNodeRolledBack(t *rig.T) {
	// No checkpoint is made, so a NameNode that is killed has applied nothing.
	c := t.Cluster(rig.Options{Configure: func(cfg *config.Config) { cfg.Journal.CheckpointEvery.Duration = time.Hour }})
	jn := c.JournalNodes()
	var made []string
	mkdir := func() {
		made = append(made, fmt.Sprint("d", len(made)))
		t.Must(os.Mkdir(c.Mount.Path(made[len(made)-1]), 0o755))
	}
	// diverge has ten directories acknowledged by jn1 and jn2 alone.
	diverge := func() (rollBack func()) {
		rollBack = jn[0].SnapshotDisk()
		jn[0].Start()
		awaitCaughtUp(t, c, jn[0])
		jn[2].Kill()
		for range 10 {
			mkdir()
		}
		return rollBack
	}
	mended := func(logged int) {
		c.Heal()
		awaitCaughtUp(t, c, jn[0])
		t.Expect("fault-noticed", strings.Contains(jn[0].Log()[logged:], "rolled back"), "%s did not log its rollback", jn[0].Name)
		mount := c.AddMount()
		for _, name := range made {
			_, err := os.Stat(mount.Path(name))
			t.Check("durability", err)
		}
		mount.Stop()
	}

	diverge()()
	logged := len(jn[0].Log())
	jn[0].Start()
	awaitStatusText(t, c, "old copy")
	mended(logged)

	// Now the one node that has the records stays away, and no process lives to tell.
	rollBack := diverge()
	// A witness's file is written behind the commits. Its second write from now has those ten.
	for _, n := range slices.Repeat([]*rig.Node{jn[1], c.Active()}, 2) {
		before, err := os.ReadFile(n.Path("witness"))
		t.Must(err)
		t.Await(n.Name+" to write what it has seen", func() bool {
			mkdir()
			now, err := os.ReadFile(n.Path("witness"))
			return err == nil && !bytes.Equal(now, before)
		})
	}
	c.KillAll(slices.Concat(jn[:2], c.NameNodes())...)
	rollBack()
	logged = len(jn[0].Log())
	for _, n := range append(c.NameNodes(), jn[0], jn[2]) {
		n.Start()
	}
	t.Await("the NameNodes to judge the journal", func() bool {
		return slices.ContainsFunc(c.NameNodes(), func(n *rig.Node) bool {
			s := c.Status(n)
			t.Expect("calls-wait", s.State != wire.StateActive, "%s took over from an old copy", n.Name)
			return s.State == wire.StateActive || strings.Contains(s.Problem, "start jn2")
		})
	})
	mended(logged)
	c.CheckSound()
}

func journalFromSurvivor(t *rig.T) {
	c := t.Cluster(rig.Options{})
	jn, writer := c.JournalNodes(), t.StartWriter(c.Mount.Dir, "file")
	writer.AwaitProgress()
	t.Check("no-errors", writer.Stop())
	c.Mount.Stop()
	c.KillAll(c.Nodes(config.RoleZKFC)...)
	t.Await("the survivor to have every record", func() bool { return c.Status(jn[2]).Txid >= c.Status(c.Active()).Txid })
	c.KillAll(c.NameNodes()...)
	for _, n := range jn[:2] {
		n.WipeDisk()
		n.Start()
		t.Await(n.Name+" to start blank", func() bool { return strings.Contains(c.Status(n).Problem, "wiped") })
	}
	c.KillAll(jn...)
	entries, err := os.ReadDir(jn[2].Dir)
	t.Must(err)
	for _, e := range entries {
		if content, err := os.ReadFile(jn[2].Path(e.Name())); e.Name() != "identity.json" {
			t.Must(errors.Join(err, os.WriteFile(filepath.Join(jn[0].Dir, e.Name()), content, 0o600), os.WriteFile(filepath.Join(jn[1].Dir, e.Name()), content, 0o600)))
		}
	}
	c.Heal()
	t.Check("durability", writer.Verify(c.Mount.Dir))
	c.CheckSound()
}
