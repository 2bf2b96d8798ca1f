package scenario

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

// What `status` says must be what a user meets.
func init() {
	register(rig.Scenario{
		Name:  "out-of-descriptors",
		Story: "Three DataNodes run out of descriptors and a read waits: `status` says unreadable, and why. Nothing is condemned. A JournalNode and a NameNode that run out do not count either.",
		Run:   outOfDescriptors,
	}, rig.Scenario{
		Name:  "status-of-a-full-cluster",
		Story: "When writes get ENOSPC, `status` says full and names the hold that keeps deleted files; dropping it makes the cluster safe again.",
		Run:   statusOfAFullCluster,
	}, rig.Scenario{
		Name:  "status-of-blank-metadata",
		Story: "With blank NameNodes and JournalNodes over full DataNodes, `status` and `doctor` advise restoring, and never leaving safe mode.",
		Run:   statusOfBlankMetadata,
	}, rig.Scenario{
		Name:  "status-of-stalled-journal",
		Story: "The disks of two JournalNodes stall in an idle cluster, and `status` says that changes wait.",
		Needs: []rig.Need{rig.Root}, Run: statusOfStalledJournal,
	}, rig.Scenario{
		Name:  "refusal-to-start",
		Story: "A NameNode will not start: `up` fails, names it and leaves the rest serving, and `status` gives the reason, with a supervisor or without.",
		Run:   refusalToStart,
	})
}

// awaitVerdict waits until status gives a verdict, with a summary or a warning
// that matches pattern, and until `status --check` exits with level.
func awaitVerdict(t *rig.T, steadfs func(...string) rig.Output, want overview.Verdict, level overview.Level, pattern string) (c overview.Cluster) {
	t.Step("waiting for status to say %s", want)
	t.Check("true-verdict", t.Eventually(rig.Patience, func() error {
		c = overview.Cluster{}
		steadfs("status", "--json").JSON(&c)
		said := strings.Join(append([]string{c.Summary}, c.Warnings...), "\n")
		if c.Verdict != want || !regexp.MustCompile(pattern).MatchString(said) {
			return fmt.Errorf("the verdict is %s, where %s and %q were due: %s", c.Verdict, want, pattern, said)
		}
		if out := steadfs("status", "--check"); out.Code != int(level) || !strings.HasPrefix(out.Stdout, level.Line(string(want))) || strings.Count(out.Stdout, "\n") != 1 {
			return fmt.Errorf("--check exits with %d, not %d, and prints %q", out.Code, level, out.Stdout)
		}
		return nil
	}))
	return c
}

// starve leaves processes the descriptors that they have, and lets them open no more.
func starve(t *rig.T, nodes ...*rig.Node) (feed func()) {
	limits, ended := make([]unix.Rlimit, len(nodes)), make([]func(), len(nodes))
	for i, n := range nodes {
		ended[i] = t.Fault("no-descriptors", n.Name)
		t.Must(unix.Prlimit(n.Pid(), unix.RLIMIT_NOFILE, nil, &limits[i]))
		t.Must(unix.Prlimit(n.Pid(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limits[i].Max}, nil))
	}
	return func() {
		for i, n := range nodes {
			t.Must(unix.Prlimit(n.Pid(), unix.RLIMIT_NOFILE, &limits[i], nil))
			ended[i]()
		}
	}
}

func outOfDescriptors(t *rig.T) {
	const size = 3 << 20
	c := t.Cluster(rig.Options{})
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("file"), size))
	reader := c.AddMount()
	awaitVerdict(t, c.Steadfs, overview.Safe, overview.LevelOK, "loss of 2 DataNodes")

	feed := starve(t, c.DataNodes()[:3]...)
	read := t.Go(func() { t.Check("no-errors", rig.Pattern(1).VerifyFile(reader.Path("file"), size)) })
	awaitVerdict(t, c.Steadfs, overview.Unreadable, overview.LevelCritical, "dn3: it cannot serve its shards: .*too many open files: raise its limit")
	feed()
	read()
	for _, n := range c.DataNodes() {
		store := c.Status(n).Store
		t.Expect("nothing-condemned", store != nil && store.FailedDisks == 0 && store.DamagedShards == 0, "%s says %v", n.Name, store)
	}
	awaitVerdict(t, c.Steadfs, overview.Safe, overview.LevelOK, "")

	feed = starve(t, c.JournalNodes()[0], c.Standby())
	awaitVerdict(t, c.Steadfs, overview.Degraded, overview.LevelWarning, "can spare no JournalNode or NameNode")
	feed()
	awaitVerdict(t, c.Steadfs, overview.Safe, overview.LevelOK, "")
	c.CheckSound()
}

func statusOfAFullCluster(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) {
		for i := range cfg.DataNodes {
			cfg.DataNodes[i].Capacity = 24 << 20
		}
	}})
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("old"), 30<<20))
	c.Steadfs("admin", "backup", filepath.Join(t.Dir, "monday")).OK()
	t.Must(os.Remove(c.Mount.Path("old")))
	t.Await("the hold alone to keep its block", func() bool { return c.Report().Holds[0].Kept > 0 })
	// What a refused write had stored is freed again, so the last must be small.
	t.Must(os.Mkdir(c.Mount.Path("new"), 0o755))
	var err error
	for i := 0; err == nil && i < 400; i++ {
		err = rig.Pattern(2).WriteFile(c.Mount.Path("new", strconv.Itoa(i)), 768<<10)
	}
	t.Expect("story", errors.Is(err, syscall.ENOSPC), "filling the cluster gave %v", err)

	said := awaitVerdict(t, c.Steadfs, overview.Full, overview.LevelCritical, `(?s)full, so writes fail.*monday\) keeps [1-9][\d.]+ MiB.*steadfs admin holds drop ID`)
	if said.Storage == nil || len(said.Storage.Holds) != 1 {
		t.Fatalf("status lists no hold: %+v", said.Storage)
	}
	id, text := strconv.FormatUint(said.Storage.Holds[0].ID, 10), c.Steadfs("status").OK().Stdout
	t.Expect("holds-shown", regexp.MustCompile(`(?s)^FULL: .*\nHOLD .*\n`+id+` .* MiB .*monday`).MatchString(text), "status prints\n%s", text)
	doctor := c.Steadfs("doctor").Stdout
	t.Expect("holds-shown", strings.Contains(doctor, "holds drop"), "doctor prints\n%s", doctor)

	c.Steadfs("admin", "holds", "drop", id, "-force").OK()
	t.Must(os.RemoveAll(c.Mount.Path("new")))
	awaitVerdict(t, c.Steadfs, overview.Safe, overview.LevelOK, "")
	t.Check("no-errors", rig.Pattern(3).WriteFile(c.Mount.Path("more"), 1<<20))

	c.Steadfs("admin", "safemode", "enter").OK()
	awaitVerdict(t, c.Steadfs, overview.Unwritable, overview.LevelCritical, "safe mode is on")
}

func statusOfBlankMetadata(t *rig.T) {
	c := t.Cluster(rig.Options{})
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("file"), 3<<20))
	c.Mount.Stop()
	keepers := c.Nodes(config.RoleNameNode, config.RoleJournalNode)
	c.KillAll(keepers...)
	for _, n := range keepers {
		n.WipeDisk()
		n.Start()
	}
	t.Await("the verdict", func() bool {
		var said overview.Cluster
		c.Steadfs("status", "--json").JSON(&said)
		t.Expect("true-verdict", said.Verdict != overview.Safe && said.Verdict != overview.Degraded, "status says %s", said.Summary)
		return said.Verdict == overview.Mismatched
	})
	awaitVerdict(t, c.Steadfs, overview.Mismatched, overview.LevelCritical, `does not know [1-9]\d* shards \([\d.]+ MiB\).*steadfs admin restore`)
	for _, command := range []string{"status", "doctor"} {
		text := c.Steadfs(command).Stdout
		t.Expect("safe-advice", strings.Contains(text, "admin restore") && !strings.Contains(text, "safemode leave"), "%s prints\n%s", command, text)
	}
}

func statusOfStalledJournal(t *rig.T) {
	c := t.Cluster(rig.Options{Disks: true})
	for _, n := range c.JournalNodes()[:2] {
		n.StallDisk()
	}
	awaitVerdict(t, c.Steadfs, overview.Unwritable, overview.LevelCritical, "(?s)Changes wait.*jn2: it cannot write to the disk")
	c.Heal()
	awaitVerdict(t, c.Steadfs, overview.Safe, overview.LevelOK, "")
}

func refusalToStart(t *rig.T) {
	l := t.Local()
	l.Up().OK()
	l.Down().OK()
	identity := filepath.Join(l.Dir, "nn2", "identity.json")
	t.Run("sed", "-i", `s/"nn2"/"other"/`, identity).OK()
	const reason = `belongs to namenode "other"`
	for _, flags := range [][]string{{"--no-restart"}, nil} {
		refused(t, l.Up(flags...), "nn2 cannot start", reason)
		t.Check("rest-serves", rig.Pattern(1).WriteFile(filepath.Join(l.Mount, "file"+strconv.Itoa(len(flags))), 100_000))
		awaitVerdict(t, l.Steadfs, overview.Degraded, overview.LevelWarning, "nn2 is down: it stopped.*"+reason)
	}
	t.Run("sed", "-i", `s/"other"/"nn2"/`, identity).OK()
	l.Up().OK()
	awaitVerdict(t, l.Steadfs, overview.Safe, overview.LevelOK, "")
	l.Down().OK()
	l.CheckNothingLeft()
}
