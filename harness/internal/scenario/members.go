package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/members"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

func init() {
	register(rig.Scenario{
		Name:  "journal-grows-and-shrinks",
		Story: "Under a writer, three JournalNodes become five, lose two, and become three others; unsafe removals and a removed node are refused.",
		CI:    true,
		Run:   journalGrowsAndShrinks,
	}, rig.Scenario{
		Name:  "members-under-up",
		Story: "`up` grows a live cluster, and every first member is replaced, one of them dead; the mount sees no error, and all reopens, converts and converts back.",
		Run:   membersUnderUp,
	}, rig.Scenario{
		Name:  "settings",
		Story: "`config set` takes effect with no restart, outlives a failover and a blackout, wins over the file, and is named by doctor and in the history.",
		Run:   clusterSettings,
	})
}

func awaitRoster(t *rig.T, c *rig.Cluster) {
	t.Await("the active to list the members", func() bool { return c.Roster().Roster() != nil })
}

func journalGrowsAndShrinks(t *rig.T) {
	c := t.Cluster(rig.Options{DataNodes: 3, Configure: oneActive})
	awaitRoster(t, c)
	old, writer := c.JournalNodes(), t.StartWriter(c.Mount.Dir, "file")
	refused(t, c.Remove(old[0]), "would have 2 voters", "add a JournalNode first")
	refused(t, c.Remove(c.Standby()), "no standby could take over", "add a NameNode first")
	refused(t, c.Remove(c.Active()), "no standby would be left", "add a NameNode first")
	standby := c.Standby()
	standby.Kill()
	refused(t, c.Remove(standby), "no standby could take over", "add a NameNode first")
	standby.Start()
	refused(t, c.Remove(c.DataNodes()[0]), "too few to survive 2 losses", "add one first")
	c.AddMember(config.RoleJournalNode)
	c.AddMember(config.RoleJournalNode)
	c.KillAll(old[:2]...)
	writer.AwaitProgress()
	refused(t, c.Remove(old[2]), "only 2 of 4 voters would be in step", "remove a dead one first")
	c.RemoveMember(old[0])
	c.RemoveMember(old[1])
	t.Expect("voters", c.Roster().Voters() == "jn3, jn4, jn5", "the voters are %s", c.Roster().Voters())
	expectOutput(t, c.Steadfs("journalnode", "--name", "jn1"), supervisor.ExitRetired, "has been removed")
	refused(t, c.Enrol(config.RoleJournalNode, "jn1"), "never used again", "choose another")
	t.Expect("no-failover", t.Failovers() == 0, "there were %d failovers", t.Failovers())
	c.KillAll(old[2], c.Active())
	finishWriter(t, c, writer)
}

// memberNames lists the members, which must all do their part.
func memberNames(t *rig.T, out rig.Output) string {
	var list struct{ Members []members.Row }
	out.OK().JSON(&list)
	var names []string
	for _, r := range list.Members {
		names = append(names, r.Name)
		t.Expect("members", r.Standing == members.Member && r.State != wire.StateDown, "%s is %s and %s: %s", r.Name, r.Standing, r.State, r.Detail)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func membersUnderUp(t *rig.T) {
	l := t.Local()
	l.Up("--datanodes", "3", "--no-restart").OK()
	const size = 3 << 20
	t.Must(rig.Pattern(1).WriteFile(filepath.Join(l.Mount, "before"), size))
	writer := t.StartWriter(l.Mount, "file")
	expect := func(want string) {
		got := memberNames(t, l.Steadfs("member", "list", "--json"))
		t.Expect("members", got == want, "the members are %s, not %s", got, want)
	}
	expectOutput(t, l.Up("--journalnodes", "4"), 2, "use an odd number")
	expectOutput(t, l.Up("--journalnodes", "5", "--namenodes", "3", "--datanodes", "4", "--no-restart"), 0, "jn4, jn5, nn3")
	expect("dn1 dn2 dn3 dn4 jn1 jn2 jn3 jn4 jn5 nn1 nn2 nn3")

	l.Signal(syscall.SIGKILL, l.Status(config.RoleJournalNode)[0])
	for _, change := range []string{"replace jn1", "remove jn2", "remove jn3", "replace nn1", "remove nn2", "remove dn1", "replace dn2", "replace dn3"} {
		t.Step("%s", l.Steadfs(append([]string{"member"}, strings.Fields(change)...)...).OK().Stdout)
		writer.AwaitProgress()
	}
	const after = "dn4 dn5 dn6 jn4 jn5 jn6 nn3 nn4"
	expect(after)
	l.Signal(syscall.SIGKILL, l.Active())
	writer.AwaitProgress()
	t.Check("no-errors", writer.Stop())
	verify := func() {
		t.Check("durability", writer.Verify(l.Mount))
		got, err := os.ReadFile(filepath.Join(l.Mount, "before"))
		t.Expect("durability", err == nil && slices.Equal(got, rig.Pattern(1).Bytes(0, size)), "the first file reads as %d other bytes: %v", len(got), err)
		t.Check("fsck", l.Steadfs("fsck", "--verify").Err())
		l.Down().OK()
	}
	verify()
	l.Up().OK()
	expect(after)
	t.Check("doctor", l.Steadfs("doctor").Err())
	verify()
	l.Steadfs("convert", "shared-store").OK()
	l.Steadfs("convert", "replicated").OK()
	l.Up("--journalnodes", "5").OK()
	verify()
	l.CheckNothingLeft()
}

func clusterSettings(t *rig.T) {
	c := t.Cluster(rig.Options{})
	set := func(key, value string) rig.Output { return c.Steadfs("config", "set", key, value) }
	expectOutput(t, set("storage.dead-after", "soon"), 2, "not a positive duration")
	expectOutput(t, set("storage.dead-after", "5ms"), 2, "below a second")
	expectOutput(t, set("storage.repair-rate", "100B"), 2, "below 1MiB")
	expectOutput(t, set("storage.colour", "red"), 2, "there is no setting", "storage.dead-after")
	expectOutput(t, set("ha.election", "manual"), 2, "change it in each config file")
	refused(t, set("leases.hard-limit", "2s"), "is below soft-limit", "raise it")
	writer, dn := t.StartWriter(c.Mount.Dir, "file"), c.DataNodes()

	t.Step("a DataNode takes up a setting")
	free := c.Status(dn[0]).Store.Free
	expectOutput(t, set("storage.reserve", "0"), 0, "on every node")
	t.Await("the reserve to be given up", func() bool { return c.Status(dn[0]).Store.Free > free+256<<20 })

	t.Step("so does a NameNode, also after a failover")
	set("storage.dead-after", "2s").OK()
	dead := func(n *rig.Node) {
		n.Kill()
		awaitDataNodes(t, c, wire.DataNodeDead, n) // by the file it would take a minute
		n.Start()
	}
	dead(dn[0])
	t.Expect("no-failover", t.Failovers() == 0, "there were %d failovers", t.Failovers())
	c.Active().Kill()
	dead(dn[1])
	t.Check("no-errors", writer.Stop())
	c.KillAll(c.Nodes()...)
	t.Must(os.Remove(filepath.Join(c.Config.Security.Credentials, config.RosterFile)))
	c.Heal()
	expectOutput(t, c.Steadfs("config", "get", "storage.dead-after"), 0, "2s")
	expectOutput(t, c.Steadfs("doctor"), 0, "storage.dead-after is 1m0s in this file, but the cluster's 2s is in force")
	expectOutput(t, c.Steadfs("config", "unset", "storage.dead-after"), 0, "it is 1m0s")
	var history []struct{ Certificate, By, Before, After string }
	c.Steadfs("config", "history", "storage.dead-after", "--json").OK().JSON(&history)
	var changes []string
	for _, h := range history {
		changes = append(changes, fmt.Sprintf("%s:%s>%s", h.Certificate, h.Before, h.After))
		t.Expect("history", strings.Contains(h.By, "@"), "a change is by %q", h.By)
	}
	t.Expect("history", slices.Equal(changes, []string{"local:>2s", "local:2s>"}), "the history is %q", changes)
	t.Step("%s%s", c.Steadfs("config", "get").Stdout, c.Steadfs("config", "history").Stdout)
	t.Check("durability", writer.Verify(c.Mount.Dir))
}
