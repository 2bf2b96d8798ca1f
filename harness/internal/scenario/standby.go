package scenario

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// How a NameNode comes by the state.
func init() {
	register(rig.Scenario{
		Name:  "standby-catches-up",
		Story: "The journal stays bounded while a standby is away; left behind, wiped, formatted or bootstrapped, it catches up and can serve.",
		Run:   standbyCatchesUp,
	}, rig.Scenario{
		Name:  "other-cluster-refused",
		Story: "A NameNode of another cluster, or with another cluster's directory, is refused and harms nothing.",
		Run:   otherClusterRefused,
	}, rig.Scenario{
		Name:  "backup-and-restore",
		Story: "All metadata is lost and a backup restored; it starts in safe mode, deletes nothing, and goes above the DataNodes' epoch and blocks.",
		CI:    true,
		Run:   backupAndRestore,
	}, rig.Scenario{
		Name:  "print-journal",
		Story: "`admin journal` prints each change as text, whatever the names, and still does with no NameNode.",
		Run:   printJournal,
	})
}

func smallJournal(cfg *config.Config) {
	cfg.Journal.Keep, cfg.Journal.Cap, cfg.Journal.CheckpointEvery.Duration = 64<<10, 256<<10, 100*time.Millisecond
}

func standbyCatchesUp(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: smallJournal})
	writer := t.StartWriter(c.Mount.Dir, "file")
	takesOver := func(n *rig.Node) {
		n.Start()
		awaitCaughtUp(t, c, n)
		c.Active().Kill()
		writer.AwaitProgress()
		c.Heal()
	}
	n := c.Standby()
	n.Kill()
	for i := range 32 { // four times the cap
		t.Must(syscall.Setxattr(c.Mount.Dir, "user.ballast", rig.Pattern(i).Bytes(0, 32<<10), 0))
	}
	awaitStatusText(t, c, n.Name+" was left behind")
	for _, jn := range c.JournalNodes() {
		t.Check("journal-bounded", t.Eventually(rig.Patience, func() error {
			if _, size := jn.Files(); size > 2*int64(c.Config.Journal.Cap) {
				return fmt.Errorf("%s holds %d bytes", jn.Name, size)
			}
			return nil
		}))
	}
	takesOver(n)
	t.Expect("copied", strings.Contains(n.Log(), "copied a checkpoint"), "%s was not left behind", n.Name)

	n = c.Standby()
	n.WipeDisk()
	takesOver(n)

	for _, command := range []struct {
		flag    string
		refusal int
	}{{"-format", 1}, {"-bootstrapStandby", 5}} {
		n = c.Standby()
		prepare := func(flag string) rig.Output { return c.Steadfs("namenode", "--name", n.Name, command.flag, flag) }
		t.Expect("guards", prepare("-force").Code != 0, "%s worked on a running NameNode", command.flag)
		n.Stop()
		code := prepare("-nonInteractive").Code
		t.Expect("guards", code == command.refusal, "%s over a state exited with %d", command.flag, code)
		prepare("-force").OK()
		takesOver(n)
	}
	finishWriter(t, c, writer)
}

func otherClusterRefused(t *rig.T) {
	c := t.Cluster(rig.Options{})
	writer, old, n := t.StartWriter(c.Mount.Dir, "file"), c.Active(), c.Standby()
	n.Stop()
	other, home := *c.Config, t.NewDir("other")
	other.Cluster, other.Security.Credentials = "other", filepath.Join(home, "credentials")
	theirs := filepath.Join(home, "other.toml")
	t.Must(config.Save(theirs, &other))
	t.Must(credentials.Provide(filepath.Join(home, credentials.AuthorityDir), other.Security.Credentials, other.Cluster))
	files, _ := n.Files()
	for _, flags := range [][]string{nil, {"-format", "-force"}} {
		out := t.Steadfs(append([]string{"namenode", "--name", n.Name, "--config", theirs}, flags...)...)
		left, _ := n.Files()
		t.Expect("directory-refused", out.Code == 1 && strings.Contains(out.Stderr, "cluster") && slices.Equal(files, left), "%v; it left %q of %q", out.Err(), left, files)
	}

	// With a directory of its own it runs, at the standby's address.
	n.WipeDisk()
	stranger := t.Start(t.Binary, "namenode", "--name", n.Name, "--config", theirs)
	awaitStatusText(t, c, "HEALTH_MONITOR_FAILED")
	epoch := c.Status(old).Epoch
	t.Await("the JournalNodes to refuse it", func() bool {
		return strings.Contains(t.Steadfs("haadmin", "-checkHealth", n.Name, "--config", theirs).Stderr, "belongs to cluster")
	})
	writer.AwaitProgress()
	t.Expect("connection-refused", c.Status(old).Epoch == epoch, "the epoch has changed")
	old.Kill()
	expectPause(t, writer, time.Second)
	old.Start()
	stranger.Signal(syscall.SIGTERM)
	stranger.Wait()
	n.WipeDisk()
	finishWriter(t, c, writer)
}

func backupAndRestore(t *rig.T) {
	const files = 2
	c := t.Cluster(rig.Options{Configure: withoutCompaction})
	saved := writeSealed(t, c, files)
	backup := filepath.Join(t.Dir, "backup")
	c.Steadfs("admin", "backup", backup).OK()
	t.Expect("guards", c.Steadfs("admin", "backup", backup).Code == 1, "a backup overwrote a file")
	t.Must(rig.Pattern(9).WriteFile(c.Mount.Path("later"), 1<<20))
	for range 3 {
		c.Steadfs("haadmin", "-failover", c.Active().Name, c.Standby().Name).OK()
	}
	c.Mount.Stop()
	all, epoch := writeSealed(t, c, 0), c.Status(c.Active()).Epoch

	restore := func(path string) rig.Output { return c.Steadfs("admin", "restore", path, "--name", "nn2") }
	for _, n := range c.NameNodes() {
		n.Stop()
	}
	t.Expect("guards", strings.Contains(restore(backup).Stderr, "already holds"), "a restore overwrote a state")
	for _, n := range c.Nodes(config.RoleNameNode, config.RoleJournalNode) {
		n.WipeDisk()
	}
	t.Shell(`head -c -4 "$1" > "$1.cut"`, backup).OK()
	t.Expect("guards", strings.Contains(restore(backup+".cut").Stderr, "not a whole metadata backup"), "a backup that was cut short was not refused")
	restore(backup).OK()

	// The worst order: an empty NameNode has the blank journal to itself.
	for _, n := range append(c.JournalNodes(), c.Node("nn1")) {
		n.Start()
	}
	awaitStatusText(t, c, "start nn2, which may have the namespace")
	c.Node("nn2").Start()
	c.AwaitReady()
	c.Mount.Start()
	verifySealed(t, c, files)
	err := os.Mkdir(c.Mount.Path("dir"), 0o755)
	t.Expect("safe-mode", errors.Is(err, syscall.EROFS), "mkdir after a restore gave %v", err)
	t.Await("the epoch to rise", func() bool { return c.Status(c.Active()).Epoch > epoch })
	t.Sleep(2 * c.Config.Storage.Heartbeat.Duration)
	left, _ := shardFiles(c)
	t.Expect("safe-mode", slices.Equal(left, all), "safe mode left %q of %q", left, all)

	expectOutput(t, c.Steadfs("admin", "safemode", "leave"), 1, "deletes 2 blocks", "written after the backup", "add -force")
	c.Steadfs("admin", "safemode", "leave", "-force").OK()
	t.Await("the later blocks to go", func() bool {
		left, _ = shardFiles(c)
		return slices.Equal(left, saved)
	})
	writer := t.StartWriter(c.Mount.Dir, "file")
	c.Active().Kill()
	finishWriter(t, c, writer)
	verifySealed(t, c, files)
}

func printJournal(t *rig.T) {
	c := t.Cluster(rig.Options{})
	const name = "odd\n\x1b[2J\xff"
	t.Must(os.WriteFile(c.Mount.Path(name), []byte("\x1b[2J"), 0o644))
	t.Must(os.Rename(c.Mount.Path(name), c.Mount.Path("plain")))
	last := fmt.Sprint(c.Status(c.Active()).Txid)
	expect := func(flags []string, texts ...string) {
		out := c.Steadfs(append([]string{"admin", "journal"}, flags...)...)
		said := out.Stdout + out.Stderr
		for _, text := range texts {
			t.Expect("readable", strings.Contains(said, text), "admin journal %q does not say %q:\n%s", flags, text, said)
		}
		t.Expect("stays-text", !strings.ContainsAny(said, "\x1b\uFFFD"), "admin journal %q printed raw bytes: %q", flags, said)
	}
	expect(nil, "txid 1 epoch 1 OpenEpoch", " Create session ", fmt.Sprintf("delete entry 1 %q", name), `set entry 1 "plain"`)
	expect([]string{"--verbose"}, "set inode", "set extent")
	c.KillAll(c.NameNodes()...)
	expect(nil, "no NameNode says where the journal ends")
	expect([]string{"--from", "2", "--to", last}, "txid 2 ", "txid "+last+" ")
	c.KillAll(c.JournalNodes()[:2]...)
	expect([]string{"--to", last}, "no majority of JournalNodes")
}
