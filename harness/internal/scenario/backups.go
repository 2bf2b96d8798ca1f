package scenario

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Backup NameNodes that other nodes carry.
func init() {
	register(rig.Scenario{
		Name:      "standbys-grow-back",
		Story:     "Under a writer, the active is killed for good four times and a standby grows back each time; when the originals return, the backups go.",
		AnyPolicy: true,
		Run:       standbysGrowBack,
	}, rig.Scenario{
		Name:      "backups-outlive-hosts",
		Story:     "A backup serves on through its host's crash, and brings the cluster back when it holds the only state that is left.",
		AnyPolicy: true,
		Run:       backupsOutliveHosts,
	})
}

func upWithOffers(t *rig.T) *rig.Local {
	if t.Policy == config.PolicyStandalone {
		t.Fatalf("the standalone policy has no standby")
	}
	return upWith(t, func(ha *config.HA) {
		ha.BackupDelay.Duration, ha.BackupRetryInterval.Duration = time.Second, time.Second
	}, "--no-restart", "--colocated-backups=1")
}

// loseActive kills the active and its ZKFC for good, and waits for a new standby.
func loseActive(t *rig.T, l *rig.Local) {
	active := l.Active()
	l.Signal(syscall.SIGKILL, active, awaitListed(t, l, "zkfc-"+active.Name, wire.StateUp))
	began := time.Now()
	t.Await("a new active and a new standby", func() bool {
		var states []string
		for _, n := range l.Status(config.RoleNameNode) {
			if n.State != wire.StateDown && n.Pid != active.Pid {
				states = append(states, n.State)
			}
		}
		return slices.Contains(states, wire.StateActive) && slices.Contains(states, wire.StateStandby)
	})
	t.Step("a standby has grown back in %.1f s", time.Since(began).Seconds())
}

func isBackup(n rig.Listed) bool { return strings.Contains(n.Name, "-backup") }

func backupDirs(l *rig.Local) []string {
	dirs, _ := filepath.Glob(filepath.Join(l.Dir, "*-backups", "*"))
	return dirs
}

func standbysGrowBack(t *rig.T) {
	l := upWithOffers(t)
	writer := t.StartWriter(l.Mount, "file")
	for range 4 {
		loseActive(t, l)
		writer.AwaitProgress()
	}
	t.Check("no-errors", writer.Stop())

	t.Step("reading every byte through a new mount, with no NameNode of the config file left")
	second := t.NewDir("mount")
	l.Steadfs("mount", second, "--detach").OK()
	t.Check("durability", writer.Verify(second))
	t.Must(mountpoint.Detach(second))

	active := l.Active()
	l.Up("--no-restart").OK()
	t.Await("the standby backup to be retired", func() bool { return len(backupDirs(l)) == 1 })
	t.Expect("active-not-retired", l.Active() == active, "%s has stopped being active", active.Name)
	l.Steadfs("haadmin", "-failover", active.Name, "nn1").OK()
	t.Await("the last backup to be retired", func() bool {
		return len(backupDirs(l)) == 0 && !slices.ContainsFunc(l.Processes(), func(line string) bool { return strings.Contains(line, "-backup1 ") })
	})
	t.Check("fsck", l.Steadfs("fsck", "--verify").Err())
	l.Down().OK()
	l.CheckNothingLeft()
}

func backupsOutliveHosts(t *rig.T) {
	l := upWithOffers(t)
	l.Down().OK()
	t.Must(config.Edit(l.ConfigPath(), smallJournal)) // so that the history cannot be replayed
	l.Up("--no-restart").OK()
	writer := t.StartWriter(l.Mount, "file")
	for i := range 16 {
		t.Must(syscall.Setxattr(l.Mount, "user.ballast", rig.Pattern(i).Bytes(0, 32<<10), 0))
	}
	loseActive(t, l)
	loseActive(t, l)
	active := l.Active()
	t.Expect("hosted", isBackup(active), "the active is %s", active.Name)
	host, _, _ := strings.Cut(active.Name, "-")
	l.Signal(syscall.SIGKILL, awaitListed(t, l, host, wire.StateUp))
	writer.AwaitProgress()
	t.Expect("outlives-host", l.Active() == active, "%s has stopped being active", active.Name)
	t.Check("no-errors", writer.Stop())

	t.Step("killing everything, and wiping both NameNodes of the config file")
	l.Signal(syscall.SIGKILL, slices.DeleteFunc(l.Status(), func(n rig.Listed) bool { return n.State == wire.StateDown })...)
	l.Down().OK()
	for _, name := range []string{"nn1", "nn2"} {
		t.Must(os.RemoveAll(filepath.Join(l.Dir, name)))
	}
	l.Up("--no-restart").OK()
	t.Check("durability", writer.Verify(l.Mount))
	t.Check("fsck", l.Steadfs("fsck", "--verify").Err())
	l.Down().OK()
	l.CheckNothingLeft()
}
