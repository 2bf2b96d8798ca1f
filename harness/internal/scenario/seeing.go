package scenario

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/activity"
)

func init() {
	register(rig.Scenario{
		Name:  "top",
		Story: "`top` names the mount, user and directory behind a load, and who waits for whose lock and lease; names stay text.",
		Needs: []rig.Need{rig.Root},
		Run:   top,
	}, rig.Scenario{
		Name:  "audit-log",
		Story: "Users remove, rename and change permissions through two mounts and a failover; `audit` says who did what, by the paths of the time.",
		Needs: []rig.Need{rig.Root, rig.ACLs}, CI: true,
		Run: auditLog,
	})
}

// hostileName would clear a terminal, and start a line of its own.
const hostileName = "a\x1b[2J\nb"

// asUser is a prefix for a shell's command line.
func asUser(uid int) string {
	return fmt.Sprintf("setpriv --reuid=%d --regid=%[1]d --clear-groups ", uid)
}

func top(t *rig.T) {
	// A frozen mount keeps its lease for as long as anything is awaited.
	c := t.Cluster(rig.Options{Configure: func(cfg *config.Config) { cfg.Leases.SoftLimit.Duration = rig.Patience }})
	busy := c.AddMount()
	c.Steadfs("volume", "create", "/volume").OK()
	t.Shell(`mkdir -m 777 "$1"`, busy.Path("volume", hostileName)).OK()
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("quiet"), 1<<20))
	shows := func(checker string, order string, found func(activity.Top) bool) {
		t.Check(checker, t.Eventually(rig.Patience, func() error {
			var top activity.Top
			if c.Steadfs("top", "--json", "--sort", order).OK().JSON(&top); !found(top) {
				return fmt.Errorf("top says:\n%s", c.Steadfs("top", "--sort", order).Stdout)
			}
			return nil
		}))
	}

	t.Step("one user writes many files, and another reads a large one")
	stop := t.NewDir("load") + "/stop"
	writer := t.StartShell(`cd "$1"; until [ -e "$2" ]; do `+asUser(7001)+`sh -c 'for i in 1 2 3 4 5 6 7 8; do echo 123 >f$i; rm f$i; done'; done`, busy.Path("volume", hostileName), stop)
	reader := t.StartShell(`cd "$1"; until [ -e "$2" ]; do `+asUser(7002)+`dd if=quiet of=/dev/null bs=1M iflag=direct status=none; sleep 0.1; done`, c.Mount.Dir, stop)
	leads := func(rows []activity.Row, is func(activity.Row) bool) bool { return len(rows) > 0 && is(rows[0]) }
	shows("calls", "calls", func(top activity.Top) bool {
		return leads(top.Clients, func(r activity.Row) bool {
			return r.Client != nil && r.Client.Mountpoint == busy.Dir && r.MeanMs > 0 && r.SlowestMs >= r.MeanMs
		}) &&
			leads(top.Users, func(r activity.Row) bool { return r.Name == "7001" && r.WrittenBytes > 0 && r.ReadBytes == 0 }) &&
			leads(top.Directories, func(r activity.Row) bool { return r.Name == "/volume/"+hostileName && r.WrittenBytes > 0 }) &&
			leads(top.Volumes, func(r activity.Row) bool { return r.Name == "/volume" && r.WrittenBytes > 0 }) &&
			slices.ContainsFunc(top.Methods, func(r activity.Row) bool { return r.Name == "Create" })
	})
	shows("bytes", "bytes", func(top activity.Top) bool {
		return leads(top.Users, func(r activity.Row) bool { return r.Name == "7002" && r.ReadBytes > 0 }) &&
			leads(top.Directories, func(r activity.Row) bool { return r.Name == "/" && r.ReadBytes > 0 })
	})
	printed := c.Steadfs("top").OK().Stdout
	t.Step("%s", printed)
	t.Expect("names-stay-text", strings.Contains(printed, `"/volume/a\x1b[2J\nb"`) && !strings.Contains(printed, "\x1b"), "top prints %q", printed)
	t.Must(os.WriteFile(stop, nil, 0o644))
	writer.Wait().OK()
	reader.Wait().OK()

	t.Step("one mount waits for another's lock, and then for its lease")
	held := holdOpen(t, busy.Path("shared"), []byte("first"), true)
	t.Must(syscall.Flock(int(held.Fd()), syscall.LOCK_EX))
	waits := func(kind string) func(activity.Top) bool {
		return func(top activity.Top) bool {
			return slices.ContainsFunc(top.Waits, func(w activity.Wait) bool {
				return w.Kind == kind && w.Path == "/shared" && w.Waiter.Mountpoint == c.Mount.Dir && w.Holder.Mountpoint == busy.Dir && (kind == "lease" || w.WaiterPid != 0)
			})
		}
	}
	locker := t.Start("flock", c.Mount.Path("shared"), "true")
	shows("waits", "calls", waits("flock"))
	t.Step("%s", c.Steadfs("top", "--rows", "1").OK().Stdout)
	t.Must(syscall.Flock(int(held.Fd()), syscall.LOCK_UN))
	locker.Wait().OK()
	t.Must(second(held.WriteString("second")))
	t.Must(held.Sync())
	busy.Freeze()
	appender := t.StartShell(`echo third >>"$1"`, c.Mount.Path("shared"))
	shows("waits", "calls", waits("lease"))
	busy.Thaw()
	appender.Wait().OK()
	_ = held.Close() // it fails if the lease was taken by force meanwhile
	shows("waits", "calls", func(top activity.Top) bool { return top.Waiting == 0 })

	watch := t.Start(t.Binary, "top", "--json", "--watch", "--interval", "100ms", "--config", c.ConfigPath())
	t.Await("top to refresh", func() bool { return strings.Count(watch.Stdout(), "\n") > 1 })
	watch.Signal(syscall.SIGINT)
	t.Check("ctrl-c", watch.Wait().Err())
}

// audited runs `steadfs audit`, and leaves out what varies.
func audited(t *rig.T, c *rig.Cluster, args ...string) (lines []string) {
	host, _ := os.Hostname()
	for line := range strings.Lines(c.Steadfs(append([]string{"audit", "--json"}, args...)...).OK().Stdout) {
		var e activity.Event
		t.Must(json.Unmarshal([]byte(line), &e))
		if e.UID == nil || e.Host != host || e.Certificate == "" || time.Since(e.Time).Abs() > time.Hour {
			t.Fatalf("an entry does not say who or when: %s", line)
		}
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprintf("%d %s %q %s %s", *e.UID, e.Action, e.Path, e.From, e.To)), " "))
	}
	return lines
}

func auditLog(t *rig.T) {
	c := t.Cluster(rig.Options{})
	behind := c.AddMount("--write-behind")
	run := func(uid int, dir, script string, args ...string) {
		t.Shell(`cd "$1"; script=$2; shift 2; `+asUser(uid)+`sh -ec "$script" sh "$@"`, append([]string{dir, script}, args...)...).OK()
	}
	expect := func(got []string, want ...string) {
		diff := cmp.Diff(want, got)
		t.Expect("audit", diff == "", "(-want +got):\n%s", diff)
	}
	follow := t.Start(t.Binary, "audit", "--follow", "--config", c.ConfigPath())
	run(0, c.Mount.Dir, `umask 0; mkdir team`)
	run(7001, c.Mount.Path("team"), `umask 22; mkdir docs; echo 1 >docs/plan; echo 2 >docs/draft; chmod 600 docs/plan; setfacl -m u:7002:r docs/draft; mv docs/draft docs/plan; chmod 777 docs`)
	run(0, c.Mount.Dir, `chown 7002:7003 team/docs/plan; mv team crew`)
	old := c.Active()
	old.Kill()
	run(7002, behind.Path("crew"), `rm -r docs; umask 22; mkdir new; echo >new/"$1"; chmod 400 new/"$1"; rm -f new/"$1"; rmdir new; sync .`, hostileName)
	t.Check("audit", c.Steadfs("fs", "mkdir", "/other").Err())
	t.Check("audit", c.Steadfs("fs", "mv", "/other", "/crew/docs").Err())

	early := []string{
		`7001 chmod "/team/docs/plan" 0644 0600`, `7001 setfacl "/team/docs/draft"`, `7001 remove "/team/docs/plan"`,
		`7001 rename "/team/docs/draft" /team/docs/plan`, `7001 chmod "/team/docs" 0755 0777`, `0 chown "/team/docs/plan" 7001:7001 7002:7003`, `0 rename "/team" /crew`,
	}
	late := []string{
		`7002 remove "/crew/docs/plan"`, `7002 remove "/crew/docs"`,
		`7002 chmod "/crew/new/a\x1b[2J\nb" 0644 0400`, `7002 remove "/crew/new/a\x1b[2J\nb"`, `7002 remove "/crew/new"`,
	}
	const last = `0 rename "/other" /crew/docs`
	all := slices.Concat(early, late, []string{last})
	expect(audited(t, c), all...)
	expect(audited(t, c, "/team"), early...)
	expect(audited(t, c, "--user", "7002"), late...)
	expect(audited(t, c, behind.Path("crew", "docs", "plan")), early[6], late[0], last)
	expect(audited(t, c, "--since", "1h"), all...)
	expectOutput(t, c.Steadfs("audit", "--since", "2999-01-01"), 0, "no such entry")
	expectOutput(t, c.Steadfs("audit", "--since", "noon"), 2, "write it like 2h")

	t.Await("--follow to print it all", func() bool { return strings.Count(follow.Stdout(), "\n") >= len(all) || follow.Exited() })
	follow.Signal(syscall.SIGINT)
	printed := follow.Wait().OK().Stdout
	t.Step("%s", printed)
	t.Expect("names-stay-text", strings.Count(printed, "\n") == len(all) && !strings.Contains(printed, "\x1b"), "audit prints %q", printed)

	t.Step("a NameNode that starts from nothing has the log too")
	old.WipeDisk()
	c.Heal()
	c.Active().Kill()
	expect(audited(t, c), all...)
}
