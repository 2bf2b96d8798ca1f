package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// The HA policies and their switches.
func init() {
	register(rig.Scenario{
		Name:  "shared-store-fences",
		Story: "Under shared-store, a frozen active is replaced and harms nothing on waking; a NameNode that cannot see the journal never leads.",
		Run:   sharedStoreFences,
	}, rig.Scenario{
		Name:  "standalone-keeps-its-history",
		Story: "Under standalone, a writer waits across restarts; a damaged or missing journal is refused, and nothing is deleted.",
		Run:   standaloneKeepsItsHistory,
	}, rig.Scenario{
		Name:  "convert-policies",
		Story: "A killed cluster is converted between every two policies and keeps every byte; its old config file can start nothing.",
		Run:   convertPolicies,
	}, rig.Scenario{
		Name:  "policy-refusals",
		Story: "`up` and `convert` refuse what contradicts the policy, with the reason, and change nothing.",
		Run:   policyRefusals,
	}, rig.Scenario{
		Name:  "failback",
		Story: "The preferred NameNode returns and takes over under a writer; with restart-backup off, the other then stays stopped.",
		Run:   failback,
	}, rig.Scenario{
		Name:  "no-failover-on-shutdown",
		Story: "With failover-on-shutdown off, a stopped active is waited for and a killed one is replaced.",
		Run:   noFailoverOnShutdown,
	})
}

func sharedStoreFences(t *rig.T) {
	c := t.Cluster(rig.Options{Policy: config.PolicySharedStore})
	writer := t.StartWriter(c.Mount.Dir, "file")
	old := c.Active()
	old.Freeze()
	next := c.AwaitFailover(old)
	writer.AwaitProgress()
	c.ZKFC(old).Kill()
	c.ZKFC(next).Kill() // so that only the journal can tell it
	old.Thaw()
	t.Await(old.Name+" to step down", func() bool { return c.Status(old).State == wire.StateStandby })
	writer.AwaitProgress()

	t.Step("starting %s as if its host had not mounted the store", old.Name)
	old.Kill()
	shared := c.Config.HA.JournalDir
	c.Reconfigure(func(cfg *config.Config) { cfg.HA.JournalDir = "unmounted" })
	old.Start()
	c.ZKFC(old).Start()
	awaitProblem(t, c, old, "there is no journal in")
	awaitProblem(t, c, c.ZKFC(old), "there is no journal in")
	t.Expect("undisturbed", c.Active() == next, "%s has stopped being active", next.Name)
	c.KillAll(old, c.ZKFC(old))
	c.Reconfigure(func(cfg *config.Config) { cfg.HA.JournalDir = shared })
	finishWriter(t, c, writer)
}

func awaitProblem(t *rig.T, c *rig.Cluster, n *rig.Node, text string) {
	t.Must(t.Eventually(rig.Patience, func() error {
		if problem := c.Status(n).Problem; !strings.Contains(problem, text) {
			return fmt.Errorf("%s's problem is %q, not %q", n.Name, problem, text)
		}
		return nil
	}))
}

func standaloneKeepsItsHistory(t *rig.T) {
	c := t.Cluster(rig.Options{Policy: config.PolicyStandalone})
	n, journal := c.Active(), c.Config.HA.JournalDir
	writer := t.StartWriter(c.Mount.Dir, "file")
	n.Restart()
	writer.AwaitProgress()
	n.Stop()

	refuses := func(text string, spoil, mend func() error) {
		t.Must(spoil())
		n.Start()
		awaitProblem(t, c, n, text)
		t.Expect("refused", c.Status(n).State != wire.StateActive, "%s serves although %s", n.Name, text)
		n.Kill()
		t.Must(mend())
	}
	aside := filepath.Join(t.Dir, "aside")
	refuses("there is no journal in", func() error { return os.Rename(journal, aside) }, func() error { return os.Rename(aside, journal) })
	flip := func() error {
		states, _ := filepath.Glob(filepath.Join(journal, "*", "log", "state"))
		content, err := os.ReadFile(states[0])
		t.Must(err)
		content[10] ^= 1
		return os.WriteFile(states[0], content, 0o600)
	}
	refuses("the journal has one copy", flip, flip)
	refuses("are empty but the DataNodes are not", func() error { return os.Rename(n.Dir, aside) }, func() error {
		t.Must(os.RemoveAll(n.Dir))
		return os.Rename(aside, n.Dir)
	})
	n.Start()
	finishWriter(t, c, writer)
}

func convertPolicies(t *rig.T) {
	const replicated, shared, standalone = config.PolicyReplicated, config.PolicySharedStore, config.PolicyStandalone
	l := t.Local()
	l.Up("--no-restart", "--datanodes=3").OK()
	var writers []*rig.Writer
	for i, policy := range []string{shared, standalone, replicated, standalone, shared, replicated} {
		writer := t.StartWriter(l.Mount, fmt.Sprint("file", i))
		t.Check("no-errors", writer.Stop())
		writers = append(writers, writer)
		// Killed, so that the newest changes are only in the journal.
		l.Signal(syscall.SIGKILL, l.Status()...)
		l.Down().OK()
		before, err := os.ReadFile(l.ConfigPath())
		t.Must(err)
		t.Step("steadfs convert %s", policy)
		l.Steadfs("convert", policy).OK()
		if i == 1 {
			t.Step("as if it had been cut short before it wrote the config file")
			t.Must(os.WriteFile(l.ConfigPath(), before, 0o600))
			expectClosedJournal(t, l)
			refused(t, l.Steadfs("convert", replicated), "an earlier conversion closed the journal", "convert as it did")
			l.Steadfs("convert", policy).OK()
		}
		l.Up("--no-restart", "--ha-policy", policy).OK()
		for _, w := range writers {
			t.Check("durability", w.Verify(l.Mount))
		}
	}
	t.Check("fsck", l.Steadfs("fsck", "--verify").Err())
	l.Down().OK()
	l.CheckNothingLeft()
}

// expectClosedJournal runs the first NameNode and its ZKFC, which must not serve.
func expectClosedJournal(t *rig.T, l *rig.Local) {
	for _, role := range []string{config.RoleNameNode, config.RoleZKFC} {
		t.Start(t.Binary, role, "--name", "nn1", "--config", l.ConfigPath())
	}
	t.Await("nn1 to refuse the old journal", func() bool {
		return strings.Contains(l.Steadfs("status").Stdout, "closed by 'steadfs convert'")
	})
	l.Down().OK()
}

func policyRefusals(t *rig.T) {
	l := t.Local()
	untouched(t, l.Dir, func() {
		refused(t, l.Up("--ha-policy=raft"), `unknown HA policy "raft"`, "shared-store")
		refused(t, l.Up("--colocated-backups=9"), "out of range", "use 0 to 8")
		refused(t, l.Up("--colocated-backups=8", "--datanodes=17"), "over 128 backups", "lower --colocated-backups")
		refused(t, l.Up("--ha-policy=standalone", "--colocated-backups=1"), "has no standby", "leave out --colocated-backups")
		refused(t, l.Up("--ha-policy=standalone", "--zookeeper=127.0.0.1:1"), "has no election", "leave out --zookeeper")
		refused(t, l.Up("--ha-policy=shared-store", "--zookeeper=127.0.0.1:1"), "elects by the lock", "leave out --zookeeper")
	})
	l.Up("--datanodes=3").OK()
	refused(t, l.Up("--ha-policy=standalone"), "policy is replicated", "steadfs convert standalone")
	refused(t, l.Up("--colocated-backups=1"), "cannot change while the cluster runs", "steadfs down")
	refused(t, l.Steadfs("convert", "standalone"), "the cluster is running", "steadfs down")
	l.Down().OK()
	untouched(t, l.Dir, func() {
		refused(t, l.Steadfs("convert", "raft"), `unknown HA policy "raft"`, "shared-store")
		refused(t, l.Steadfs("convert"), "name either a POLICY", "--to")
		refused(t, l.Steadfs("convert", "replicated"), "is already replicated", "name another")
	})
}

// upWith starts a local cluster with settings that `up` has no flag for.
func upWith(t *rig.T, change func(*config.HA), flags ...string) *rig.Local {
	l := t.Local()
	l.Up(flags...).OK()
	l.Down().OK()
	t.Must(config.Edit(l.ConfigPath(), func(cfg *config.Config) { change(&cfg.HA) }))
	l.Up(flags...).OK()
	return l
}

// awaitListed waits for status to show a node in a state.
func awaitListed(t *rig.T, l *rig.Local, name, state string) (found rig.Listed) {
	t.Await(name+" to be "+state, func() bool {
		for _, found = range l.Status() {
			if found.Name == name {
				return found.State == state
			}
		}
		return false
	})
	return found
}

func failback(t *rig.T) {
	l := upWith(t, func(ha *config.HA) {
		ha.Preferred, ha.FailbackDelay.Duration, ha.RestartBackup = "nn2", 5*time.Second, new(false)
	}, "--datanodes=3")
	writer := t.StartWriter(l.Mount, "file")
	l.Signal(syscall.SIGKILL, awaitListed(t, l, "zkfc-nn2", wire.StateUp), l.Status(config.RoleNameNode)[1])
	awaitListed(t, l, "nn1", wire.StateActive)
	awaitListed(t, l, "nn2", wire.StateActive)
	awaitListed(t, l, "nn1", wire.StateDown)
	t.Sleep(3 * time.Second) // long enough for the supervisor to have restarted it
	t.Expect("stays-stopped", l.Status(config.RoleNameNode)[0].State == wire.StateDown, "nn1 was restarted")
	l.Up().OK()
	awaitListed(t, l, "nn1", wire.StateStandby)
	t.Check("no-errors", writer.Stop())
	t.Check("durability", writer.Verify(l.Mount))
}

func noFailoverOnShutdown(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: func(cfg *config.Config) { cfg.HA.FailoverOnShutdown = new(false) }})
	writer := t.StartWriter(c.Mount.Dir, "file")
	first := c.Active()
	first.Stop()
	expectPause(t, writer, 2*c.Config.HA.SessionTimeout.Duration)
	first.Start()
	writer.AwaitProgress()
	t.Expect("waited-for", c.Active() == first && t.Failovers() == 0, "%s was replaced", first.Name)
	first.Kill()
	c.AwaitFailover(first)
	finishWriter(t, c, writer)
}
